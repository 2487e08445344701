"""What a phone's XMP says is attached to a photograph."""

from xml.dom import minidom
from xml.parsers.expat import ExpatError

GAIN_MAP, MOTION_CLIP = "HDR gain map", "motion clip"
_NAMESPACES = (
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.google.com/photos/1.0/camera/",
    "http://ns.google.com/photos/1.0/container/",
)


def attachments(xmp: bytes) -> dict[str, bool]:
    return {
        GAIN_MAP: _NAMESPACES[0].encode() in xmp,
        MOTION_CLIP: b"MotionPhoto" in xmp or b"MicroVideo" in xmp,
    }


def without_attachments(xmp: bytes) -> bytes:
    """Removes mention of attachments from XMP, so that viewers do not look for missing ones."""
    if not any(attachments(xmp).values()):
        return xmp
    try:
        document = minidom.parseString(xmp.rstrip(b"\0"))
    except ExpatError:
        return xmp
    for element in document.getElementsByTagName("*"):
        if element.namespaceURI in _NAMESPACES and element.parentNode:
            element.parentNode.removeChild(element)
        for attribute in list(element.attributes.values()):
            if attribute.namespaceURI in _NAMESPACES or attribute.value in _NAMESPACES:
                element.removeAttribute(attribute.name)
    return "".join(node.toxml() for node in document.childNodes).encode()
