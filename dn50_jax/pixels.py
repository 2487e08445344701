"""Pictures as HW or HWC arrays. A sample is the value of one channel at one pixel.

The standard types are uint8, uint16 and floats with white at 1.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dn50_jax.errors import UserError

# Unclipped noise goes outside [0, 1], but never this far. Floats from 0 to 255 do.
MAX_FLOAT_SAMPLE = 8
# Large pictures are worked on in bands of about this many samples, which keeps temporaries small.
BAND_SAMPLES = 2**18
# The weights of red, green and blue in luma, as JPEG defines it.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# Pillow's modes whose samples are not plain grey or RGB, and what each is converted to.
PLAIN_MODES = {"1": "L", "La": "LA", "PA": "RGBA", "RGBa": "RGBA"} | dict.fromkeys(
    ("P", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"), "RGB"
)


def is_float(dtype: DTypeLike) -> bool:
    """Whether a type is floating-point. That includes bfloat16, which NumPy does not count."""
    return "float" in np.dtype(dtype).name


def is_pillow_image(picture: Any) -> bool:
    return hasattr(picture, "getbands")


def as_array(picture: Any) -> np.ndarray:
    """An array of integers or floats, of any shape.

    A Pillow image becomes grey or RGB, and alpha.
    """
    if is_pillow_image(picture) and picture.mode in PLAIN_MODES:
        has_alpha = picture.mode == "P" and picture.has_transparency_data
        picture = picture.convert("RGBA" if has_alpha else PLAIN_MODES[picture.mode])
    try:
        array = np.asarray(picture)
    except ValueError:
        raise UserError("expected an array, but its rows differ in length") from None
    if array.dtype.kind not in "iu" and not is_float(array.dtype):
        raise UserError(f"expected an array of integers or floats, got {array.dtype}")
    if not array.size:
        raise UserError(f"expected a picture, got an empty array of shape {array.shape}")
    return array


def as_samples(picture: ArrayLike) -> np.ndarray:
    """Checks that this is one picture, of any type and range, and gives it native byte order."""
    samples = as_array(picture)
    if samples.ndim not in (2, 3) or math.prod(samples.shape[2:]) > 4:
        raise UserError(f"expected a picture of shape HW, or HWC with C ≤ 4, got {samples.shape}")
    return samples if samples.dtype.isnative else samples.astype(samples.dtype.newbyteorder())


def as_pixels(picture: ArrayLike) -> np.ndarray:
    """Checks that this is one picture in uint8, uint16, or floats with white at 1."""
    pixels = as_samples(picture)
    if pixels.dtype not in (np.uint8, np.uint16):
        if not is_float(pixels.dtype):
            raise UserError(f"expected uint8, uint16 or floats in [0, 1], got {pixels.dtype}")
        if not -MAX_FLOAT_SAMPLE < pixels.min() <= pixels.max() < MAX_FLOAT_SAMPLE:
            raise UserError(f"expected floats in [0, 1], got {pixels.min()} to {pixels.max()}")
    return pixels


def bands(pixels: np.ndarray) -> Iterator[slice]:
    """Slices of rows that together cover a picture."""
    rows = max(1, BAND_SAMPLES // max(1, math.prod(pixels.shape[1:])))
    return (slice(top, top + rows) for top in range(0, len(pixels), rows))


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """Converts to float32 with white at 1."""
    floats = pixels.astype(np.float32)
    return floats / np.float32(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else floats


def from_unit(floats: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Clips to [0, 1] and rounds to `dtype`. Overwrites `floats`, which may be very large."""
    np.clip(floats, 0, 1, out=floats)
    if np.dtype(dtype).kind == "u":
        floats *= np.iinfo(dtype).max
        np.rint(floats, out=floats)
    return floats.astype(dtype, copy=False)


def middle(pixels: Any, side: int) -> np.ndarray:
    """A copy of the central square, cut short where the picture is smaller than `side`."""
    top, left = (max(0, length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side].copy()


def is_grey(color: np.ndarray) -> bool:
    """Whether all channels of an HWC picture are equal."""
    return all(
        np.array_equal(part[..., 0], part[..., channel])
        for part in (color[::16, ::16], color)
        for channel in range(1, color.shape[-1])
    )


def are_grey(images: Any) -> Any:
    """`is_grey` for NHWC images in NumPy or JAX, shaped to broadcast against them."""
    return (images == images[..., :1]).all((1, 2, 3), keepdims=True)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else from_unit(to_unit(pixels), np.dtype(np.uint8))


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Splits an array into its grey or RGB channels and its alpha, which may have no channels."""
    colors = 3 if pixels.shape[-1] >= 3 else 1
    return pixels[..., :colors], pixels[..., colors:]
