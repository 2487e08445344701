"""Fuses two denoised pictures by their Canny edges."""

import cv2
import numpy as np

from dn50_jax.pixels import from_unit

THRESHOLDS = (100, 200)


def fuse_by_edges(first: np.ndarray, second: np.ndarray, first_share: float) -> np.ndarray:
    """The weighted mean of two pictures, but only the second on edges that only the first shows."""
    is_doubtful = _edges(first) & ~_edges(second)
    shares = np.where(is_doubtful, np.float32(0), np.float32(first_share))[..., None]
    return second + shares * (first - second)


def _edges(picture: np.ndarray) -> np.ndarray:
    pixels = from_unit(np.nan_to_num(picture), np.dtype(np.uint8))
    grey = pixels if pixels.shape[-1] == 1 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return cv2.Canny(grey, *THRESHOLDS) > 0
