"""BMP. Where possible, a result is the original file with its pixels overwritten."""

import io
import struct
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from dn50_jax.images.formats import BMP
from dn50_jax.images.picture import ORIENTATION, PROFILE, TRANSPARENCY, Metadata, Picture, present

METRES_PER_INCH = 0.0254
# Pillow ignores a colour profile, so it is read here. The fields are the header's length, the kind
# of colour space, and the profile's offset from the header and its length.
HEADER_START, PROFILE_FIELDS, HAS_PROFILE = 14, struct.Struct("<14xI52x4s52xII"), (124, b"DEBM")


def size(file: BinaryIO) -> tuple[int, int]:
    image = BmpImageFile(file)
    return image.height, image.width


def decode(file: BinaryIO) -> np.ndarray:
    image = BmpImageFile(file)
    return np.array(image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))


def read_metadata(file: BinaryIO) -> Metadata:
    image = BmpImageFile(file)
    file.seek(0)
    content = file.read()
    length, kind, offset, count = PROFILE_FIELDS.unpack_from(content.ljust(PROFILE_FIELDS.size))
    icc = content[HEADER_START + offset :][:count] if (length, kind) == HAS_PROFILE else b""
    # A file with a palette or 16-bit pixels cannot hold every new colour, so it is not reused.
    decoder, _, _, (order, *_) = _layout(image)
    has_room = decoder == "raw" and image.mode not in ("1", "P") and order.isalpha()
    return Metadata.from_info(BMP, image.info, icc=icc, template=content if has_room else None)


def _layout(image: BmpImageFile) -> Any:
    """Pillow's decoder, the extent, the pixels' offset, and the decoder's arguments."""
    return image.tile[0]


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    metadata, channels = picture.metadata, picture.pixels.shape[-1]
    has_template = metadata.format is BMP and metadata.template
    is_uneven = len(set(metadata.dpi or ())) > 1
    return present(
        {
            TRANSPARENCY: channels == 2,
            ORIENTATION: metadata.orientation != 1,
            PROFILE: (metadata.icc or metadata.color_code) and not has_template,
            "EXIF": metadata.exif,
            "XMP": metadata.xmp,
            "vertical resolution": channels == 4 and is_uneven and not has_template,
        }
    )


def encode(picture: Picture) -> bytes:
    if picture.metadata.template:
        return _refilled(picture.metadata.template, picture.pixels)
    dpi = picture.metadata.dpi or (0, 0)
    if picture.pixels.shape[-1] == 4:
        # Pillow does not mark the fourth channel as alpha.
        per_metre = round(dpi[0] / METRES_PER_INCH)
        return bytes(imagecodecs.bmp_encode(picture.squeezed(), ppm=per_metre or None))
    return picture.saved_by_pillow("BMP", dpi=dpi)


def _refilled(content: bytes, pixels: np.ndarray) -> bytes:
    image, result = BmpImageFile(io.BytesIO(content)), bytearray(content)
    _, _, start, (order, row_bytes, direction) = _layout(image)
    shape, strides = (image.height, image.width, len(order)), (row_bytes, len(order), 1)
    stored = np.ndarray(shape, np.uint8, result, start, strides)[::direction]
    stored[..., [order.index(channel) for channel in image.mode]] = pixels
    return bytes(result)
