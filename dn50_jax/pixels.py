"""Pictures as arrays: HW or HWC, and uint8, uint16 or floats with white at 1."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.errors import UserError

# Unclipped noise leaves [0, 1], but never by this much. A scale of 0 to 255 does.
MAX_FLOAT_SAMPLE = 8


def as_pixels(picture: ArrayLike) -> np.ndarray:
    """Refuses an array that is not a picture as we take them."""
    pixels = np.asarray(picture)
    if pixels.ndim not in (2, 3) or not pixels.size or math.prod(pixels.shape[2:]) > 4:
        raise UserError(f"expected a picture of shape HW, or HWC with C ≤ 4, got {pixels.shape}")
    if pixels.dtype not in (np.uint8, np.uint16):
        if "float" not in pixels.dtype.name:
            raise UserError(f"expected uint8, uint16 or floats in [0, 1], got {pixels.dtype}")
        if not -MAX_FLOAT_SAMPLE < pixels.min() <= pixels.max() < MAX_FLOAT_SAMPLE:
            raise UserError(f"expected floats in [0, 1], got {pixels.min()} to {pixels.max()}")
    return pixels


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """Float32 with white at 1."""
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
    """A copy of the central square, or of as much of it as there is."""
    top, left = (max(0, length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side].copy()


def is_grey(color: np.ndarray) -> bool:
    """Whether all channels of an HWC picture are equal."""
    return all(
        np.array_equal(part[..., 0], part[..., channel])
        for part in (color[::16, ::16], color)
        for channel in range(1, color.shape[-1])
    )


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else from_unit(to_unit(pixels), np.dtype(np.uint8))


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The grey or RGB channels, and the alpha channels, of which there may be none."""
    colors = 3 if pixels.shape[-1] >= 3 else 1
    return pixels[..., :colors], pixels[..., colors:]
