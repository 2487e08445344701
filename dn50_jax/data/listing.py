"""Lists of images: text files where each line is a path, or a collection, a tab and a name."""

import os
from collections.abc import Iterable
from pathlib import Path

from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically

LIST_SUFFIX = ".txt"


def write_list(path: Path, images: Iterable[StoredImage]) -> None:
    references = [image.reference() for image in images]
    for part in (part for reference in references for part in reference):
        if set(part) & set("\t\r\n"):
            raise UserError(f"{part} has a tab or a line break, which a list cannot hold")
    lines = ("\t".join(reference) + "\n" for reference in references)
    write_atomically(path, "".join(lines).encode(errors="surrogateescape"))


def read_list(path: Path) -> list[tuple[str, str]]:
    """Each line's location and name, which may be empty.

    Paths are relative to the list's folder.
    """
    text = path.read_bytes().decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text; save it as that")
    entries = []
    for line in filter(None, map(str.strip, text.replace("\r", "\n").split("\n"))):
        location, _, name = line.partition("\t")
        location = os.path.expanduser(location.strip('"'))
        is_complete = location.startswith(("gs://", "tfds:"))
        entries.append((location if is_complete else os.path.join(path.parent, location), name))
    if not entries:
        raise UserError(f"{path} lists no images")
    return list(dict.fromkeys(entries))
