"""AVIF. Pillow writes it with metadata, but only as 8-bit sRGB, so imagecodecs writes the rest."""

from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile

from dn50_jax.errors import UserError
from dn50_jax.images.codecs import heic
from dn50_jax.images.formats import AVIF, check_one_frame
from dn50_jax.images.picture import PROFILE, Metadata, Picture, present

QUALITY, LOSSLESS, SPEED = 90, 100, 10
# For each EXIF orientation, the number of 90° anticlockwise rotations, after any mirroring.
QUARTER_TURNS = {2: 0, 3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}
MIRRORED = (2, 4, 5, 7)


class _VerbatimExif(Image.Exif):
    """Keeps EXIF as its original bytes. Pillow's re-encoding garbles accents and maker notes."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self._content = content

    def __len__(self) -> int:
        return 1

    def tobytes(self, offset: int = 8) -> bytes:
        return self._content


def size(file: BinaryIO) -> tuple[int, int]:
    image = AvifImageFile(file)
    check_one_frame(image.n_frames)
    width, height = heic.open_container(file).size
    if sorted(image.size) != sorted((width, height)):
        raise UserError("it is stored with a crop, which would be lost; save it as PNG")
    return height, width


def decode(file: BinaryIO) -> np.ndarray:
    """Decodes the picture and rotates it upright, as the HEIC decoder does."""
    samples = imagecodecs.avif_decode(file.read())
    file.seek(0)
    # Pillow reports the container's rotation and mirroring, which are what viewers follow.
    samples = _upright(samples, Metadata.from_info(AVIF, AvifImageFile(file).info).orientation)
    return heic.filling_its_type(samples, heic.open_container(file).info["bit_depth"])


def _upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    samples = samples[:, ::-1] if orientation in MIRRORED else samples
    return np.ascontiguousarray(np.rot90(samples, QUARTER_TURNS.get(orientation, 0)))


def read_metadata(file: BinaryIO) -> Metadata:
    return heic.describe(AVIF, file)


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    metadata = picture.metadata
    if _suits_pillow(picture):
        return heic.cannot_hold(picture)
    return present({PROFILE: metadata.icc, "EXIF": metadata.exif, "XMP": metadata.xmp})


def _suits_pillow(picture: Picture) -> bool:
    return picture.pixels.dtype == np.uint8 and not picture.metadata.color_code


def encode(picture: Picture) -> bytes:
    metadata, template = picture.metadata, picture.metadata.template or heic.Template()
    quality = LOSSLESS if heic.is_translucent(picture) else QUALITY
    if _suits_pillow(picture):
        options = metadata.pillow_options() | {"quality": quality, "speed": SPEED}
        if metadata.exif:
            options["exif"] = exif = _VerbatimExif(metadata.exif)
            exif[ExifTags.Base.Orientation] = metadata.orientation
        if picture.pixels.shape[-1] > 1:
            options["subsampling"] = ":".join(str(template.options.get("chroma", 444)))
        return picture.saved_by_pillow("AVIF", **options) + template.clip
    samples, bits = heic.as_stored(picture)
    # This encoder cannot store an orientation, so the pixels are rotated upright.
    samples = _upright(samples, metadata.orientation)
    primaries, curve = metadata.color_code or (1, 13)
    content = imagecodecs.avif_encode(
        samples, quality, speed=SPEED, bitspersample=bits, primaries=primaries, transfer=curve
    )
    return bytes(content) + template.clip
