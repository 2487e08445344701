"""A file's pixels with its metadata."""

import contextlib
import dataclasses
import io
import struct
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from dn50_jax.images.formats import Format

EXIF_PREFIX = b"Exif\0\0"
# A result must keep these, since it would be displayed wrongly without them.
ORIENTATION, PROFILE, TRANSPARENCY = "orientation", "colour profile", "transparency"


@dataclasses.dataclass(frozen=True)
class Metadata:
    format: Format | None = None
    exif: bytes = b""
    icc: bytes = b""
    xmp: bytes = b""
    dpi: tuple[float, float] | None = None
    # The primaries and the transfer curve as H.273 numbers them, if they are not those of sRGB.
    color_code: tuple[int, int] | None = None
    # The bit depth in the file, if it is less than that of the pixels' type.
    bits: int | None = None
    # What the format's own encoder needs in order to write the same file around new pixels.
    template: Any = None
    # The names of the metadata that only the template keeps, and of those that are always lost.
    extras: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()

    @classmethod
    def from_info(cls, format: Format, info: dict[Any, Any], **fields: Any) -> Metadata:
        """Builds metadata from the `info` that Pillow and its plug-ins give an image."""
        exif = (info.get("exif") or b"").removeprefix(EXIF_PREFIX)
        dpi = info.get("dpi")
        common: dict[str, Any] = {
            "exif": exif and EXIF_PREFIX + exif,
            "icc": info.get("icc_profile") or b"",
            "xmp": info.get("xmp") or b"",
            "dpi": (float(dpi[0]), float(dpi[1])) if dpi and min(dpi) > 0 else None,
        }
        return cls(format, **common | fields)

    def exif_tags(self) -> Image.Exif:
        tags = Image.Exif()
        with contextlib.suppress(SyntaxError, struct.error):
            tags.load(self.exif)
        return tags

    @property
    def orientation(self) -> int:
        return self.exif_tags().get(ExifTags.Base.Orientation) or 1

    def pillow_options(self) -> dict[str, Any]:
        options = {"exif": self.exif, "icc_profile": self.icc, "xmp": self.xmp, "dpi": self.dpi}
        return {name: value for name, value in options.items() if value}


@dataclasses.dataclass(frozen=True)
class Picture:
    # (height, width, channels) as stored: grey or RGB, then any alpha. The type is uint8 or uint16,
    # or from a TIFF any integer or float.
    pixels: np.ndarray
    metadata: Metadata = Metadata()

    def with_pixels(self, pixels: np.ndarray) -> Picture:
        return Picture(pixels, self.metadata)

    def squeezed(self) -> np.ndarray:
        """The pixels as encoders take them: contiguous, and with no axis for a lone channel."""
        pixels = self.pixels[..., 0] if self.pixels.shape[-1] == 1 else self.pixels
        # NumPy may give an axis of length 1 any stride, and reshaping sets the usual one.
        return np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)

    def saved_by_pillow(self, format: str, **options: Any) -> bytes:
        Image.fromarray(self.squeezed()).save(file := io.BytesIO(), format, **options)
        return file.getvalue()


class PlaneHeader(NamedTuple):
    height: int
    width: int
    # Planes of one file that have the same number hold the same channel, and share one range.
    channel: int


def present(features: dict[str, Any]) -> tuple[str, ...]:
    """The names whose values are true."""
    return tuple(name for name, value in features.items() if value)


def rescaled(samples: np.ndarray, bits: int, new_bits: int) -> np.ndarray:
    """Rescales samples from one bit depth to another."""
    if bits == new_bits:
        return samples
    tones = np.rint(np.linspace(0, 2**new_bits - 1, 2**bits))
    return tones.astype(np.uint8 if new_bits <= 8 else np.uint16)[samples]
