"""JPEG. A result has the original's segments before the new pixels, and its attachments after."""

import io
import struct
from typing import BinaryIO, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, JpegImagePlugin

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.images import xmp
from dn50_jax.images.formats import JPEG, cause_of
from dn50_jax.images.picture import PROFILE, Metadata, Picture, present

QUALITY = 97
START, END = b"\xff\xd8", b"\xff\xd9"
# The length of the start marker and the JFIF segment, with which Pillow begins a file.
JFIF_END = 20
MARKERS = {f"APP{number}": 0xFFE0 + number for number in range(16)} | {"COM": 0xFFFE}
SEGMENT_BYTES = 65_533
# The multi-picture index of CIPA DC-007, its tag for the list of pictures, and an entry there.
INDEX, INDEX_ENTRIES, ENTRY = b"MPF\0", 0xB002, "LLLHH"
COMMON = (b"JFIF", b"Exif", b"ICC_PROFILE", b"http://ns.adobe.com/xap/", b"Photoshop", INDEX)


class Template(NamedTuple):
    segments: list[tuple[str, bytes]]
    # What follows the picture: a gain map, a motion clip, a preview or further views.
    attachments: bytes
    # The attachments' distance from the multi-picture index, whose offsets count from itself.
    distance: int


def size(file: BinaryIO) -> tuple[int, int]:
    image = JpegImagePlugin.JpegImageFile(file)
    if image.mode == "CMYK":
        raise UserError("it is CMYK; convert it to RGB or grey")
    return image.height, image.width


def decode(file: BinaryIO) -> np.ndarray:
    """Decodes a JPEG, and warns if libjpeg complains.

    It does not refuse the file, since libjpeg gives the same warnings for damage and for some
    cameras' harmless padding.
    """
    image = JpegImagePlugin.JpegImageFile(file)
    file.seek(0)
    try:
        return simplejpeg.decode_jpeg(file.read(), "GRAY" if image.mode == "L" else "RGB")
    except ValueError as complaint:
        pixels, name = np.array(image), getattr(file, "name", "a JPEG")
        log.warning("%s may be damaged, so check its result (%s)", name, cause_of(complaint))
        return pixels


def read_metadata(file: BinaryIO) -> Metadata:
    image = JpegImagePlugin.JpegImageFile(file)
    # Pillow has stopped where the compressed pixels start, and those never contain the end marker.
    coded_start, rest = file.tell(), file.read()
    coded, _, attachments = rest.partition(END)
    distance = coded_start + len(coded) + len(END) - image.info.get("mpoffset", 0)
    # Adobe's segment is dropped, because it states the colour space of the old pixels.
    segments = [
        (name, body)
        for name, body in image.applist
        if not body.startswith(b"Adobe") or name != "APP14"
    ]
    announced = xmp.attachments(image.info.get("xmp", b"")) if attachments else {}
    extras = announced | {
        "appended pictures or data": attachments.strip(b"\0\xff") and not any(announced.values()),
        "IPTC": "photoshop" in image.info,
        "comment": "comment" in image.info,
        "maker's segments": any(n != "COM" and not b.startswith(COMMON) for n, b in segments),
    }
    # For a file that states no resolution, Pillow makes one up.
    states_dpi = image.info.get("jfif_unit") or 0x011A in image.getexif()
    return Metadata.from_info(
        JPEG,
        image.info if states_dpi else image.info | {"dpi": None},
        template=Template(segments, attachments, distance),
        extras=present(extras),
    )


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    metadata = picture.metadata
    too_long = () if metadata.format is JPEG else _too_long(metadata)
    return (*present({PROFILE: metadata.color_code}), *(name.upper() for name in too_long))


def _too_long(metadata: Metadata) -> tuple[str, ...]:
    # XMP's segment also holds a name of 29 bytes.
    lengths = {"exif": len(metadata.exif), "xmp": len(metadata.xmp) + 29}
    return tuple(name for name, length in lengths.items() if length > SEGMENT_BYTES)


def encode(picture: Picture) -> bytes:
    metadata, settings = picture.metadata, {"quality": QUALITY, "subsampling": "4:4:4"}
    if (template := metadata.template) is None:
        options = metadata.pillow_options() | dict.fromkeys(_too_long(metadata), b"")
        return picture.saved_by_pillow("JPEG", **settings, **options)
    (file := io.BytesIO()).write(START)
    index_at, index = 0, b""
    for name, body in template.segments:
        file.write(struct.pack(">HH", MARKERS[name], len(body) + 2))
        if name == "APP2" and body.startswith(INDEX):
            index_at, index = file.tell() + len(INDEX), body.removeprefix(INDEX)
        file.write(body)
    file.write(picture.saved_by_pillow("JPEG", **settings)[JFIF_END:])
    length = file.tell()
    file.write(template.attachments)
    file.seek(index_at)
    file.write(index and _moved(index, length, length - index_at - template.distance))
    return file.getvalue()


def _moved(index: bytes, length: int, shift: int) -> bytes:
    """Updates the multi-picture index: the first picture has `length`, and the rest move."""
    (tags := Image.Exif()).load(index)
    old, entry = tags.get(INDEX_ENTRIES, b""), struct.Struct(f"{tags.endian}{ENTRY}")
    new = b"".join(
        entry.pack(kind, size, offset and offset + shift, *links)
        if number
        else entry.pack(kind, length, offset, *links)
        for number, (kind, size, offset, *links) in enumerate(entry.iter_unpack(old))
    )
    return index.replace(old, new)
