"""Edits OME-TIFF's XML, which names the file that holds each plane."""

from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

NAMING = "FileName"


def own_part(xml: str, name: str) -> str:
    """The XML without the planes that lie in other files of a set.

    tifffile would either open all of those, or forget which of this file's pages are channels.
    """
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:
        return ""
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        pixels[:] = [child for child in pixels if _is_here(child, root.get("UUID"), name)]
    return ElementTree.tostring(root, "unicode")


def _is_here(element: ElementTree.Element, uuid: str | None, name: str) -> bool:
    if (place := element.find("{*}UUID")) is None:
        return True
    return place.text == uuid if uuid else place.get(NAMING, "").lower() == name.lower()


def renamed(xml: bytes, old_name: str, new_name: str) -> bytes:
    """Renames the file in the XML. Otherwise Fiji would follow it to the original's pixels."""
    old, new = (
        f"{NAMING}={quoteattr(name)}".encode(errors="replace") for name in (old_name, new_name)
    )
    return xml.replace(old, new)
