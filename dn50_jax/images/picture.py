"""A file's pixels with its metadata, and the formats that hold them."""

import dataclasses

import numpy as np
import pyvips

SUPPORTED = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp", ".bmp")
FORMAT_NAMES = "PNG, JPEG, TIFF, WebP or BMP"
# Pictures all the same: passing over them in silence would look like success.
UNSUPPORTED = (
    ".heic", ".heif", ".avif", ".jxl", ".jp2", ".gif", ".psd", ".exr", ".hdr", ".tga", ".ppm",
    ".pgm", ".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef",
)  # fmt: skip
# The header field that carries a PNG's colour chunks, in hexadecimal.
PNG_COLOR = "png-color-chunks"


@dataclasses.dataclass(frozen=True)
class Picture:
    # (height, width, channels) as stored, uint8 or uint16: grey or RGB, then any alpha.
    pixels: np.ndarray
    # Holds the metadata of the file that the pixels came from.
    header: pyvips.Image | None = None

    def with_pixels(self, pixels: np.ndarray) -> "Picture":
        return Picture(pixels, self.header)


def to_vips(pixels: np.ndarray) -> pyvips.Image:
    spaces = ("b-w", "srgb") if pixels.dtype == np.uint8 else ("grey16", "rgb16")
    return pyvips.Image.new_from_array(pixels, interpretation=spaces[pixels.shape[-1] >= 3])


def cause_of(error: Exception) -> str:
    """The most specific line of a library's message."""
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__
