"""PSNR and SSIM, as the challenge computes them."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.errors import UserError
from dn50_jax.pixels import as_pixels, as_samples

SSIM_WINDOW, SSIM_SIGMA = 11, 1.5
SSIM_K1, SSIM_K2 = 0.01, 0.03
# Rows handled at once, so that the float64 intermediates stay in cache.
BAND_ROWS = 64

# The pixel values that stand for black and white.
type Range = tuple[float, float] | None


def _prepare(
    image: ArrayLike, reference: ArrayLike, border: int, value_range: Range
) -> tuple[np.ndarray, np.ndarray]:
    if value_range and not value_range[0] < value_range[1]:
        raise UserError(f"expected a value_range of black and then white, got {value_range}")
    first, second = map(as_samples if value_range else as_pixels, (image, reference))
    if first.shape != second.shape:
        raise UserError(f"expected pictures of one shape: {first.shape}, {second.shape}")
    inner = np.s_[border : first.shape[0] - border, border : first.shape[1] - border]
    if border < 0 or not first[inner].size:
        raise UserError(f"a border of {border} does not fit an image of shape {first.shape}")
    return np.atleast_3d(first[inner]), np.atleast_3d(second[inner])


def _unit(pixels: np.ndarray, value_range: Range) -> np.ndarray:
    if value_range:
        black, white = value_range
        return np.subtract(pixels, black, dtype=np.float64) / (white - black)
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels / np.iinfo(pixels.dtype).max
    return pixels.astype(np.float64)


def psnr(
    image: ArrayLike, reference: ArrayLike, *, border: int = 0, value_range: Range = None
) -> float:
    """The PSNR in dB, over all channels. It is infinite if the pictures are equal.

    The pictures are uint8, uint16 or floats in [0, 1], unless `value_range` gives the values of
    black and white. `border` pixels are left out at each edge.
    """
    first, second = _prepare(image, reference, border, value_range)
    total = 0.0
    for top in range(0, len(first), BAND_ROWS):
        band = np.s_[top : top + BAND_ROWS]
        x, y = _unit(first[band], value_range), _unit(second[band], value_range)
        total += cv2.norm(x, y, cv2.NORM_L2SQR)
    return float(10 * np.log10(first.size / total)) if total else float("inf")


def ssim(
    image: ArrayLike, reference: ArrayLike, *, border: int = 0, value_range: Range = None
) -> float:
    """The mean SSIM over all positions and channels, with an 11×11 Gaussian window and no padding.

    The arguments are those of `psnr`.
    """
    first, second = _prepare(image, reference, border, value_range)
    rows, columns = (side - SSIM_WINDOW + 1 for side in first.shape[:2])
    if min(rows, columns) < 1:
        raise UserError(f"SSIM needs {SSIM_WINDOW} pixels a side, got {first.shape[:2]}")
    total = 0.0
    for top in range(0, rows, BAND_ROWS):
        band = np.s_[top : top + BAND_ROWS + SSIM_WINDOW - 1]
        x, y = _unit(first[band], value_range), _unit(second[band], value_range)
        luminance, structure = ssim_factors(x, y, _local_mean)
        total += (luminance * structure).sum()
    return float(total / (rows * columns * first.shape[2]))


def ssim_factors(x: Any, y: Any, local_mean: Callable[[Any], Any]) -> tuple[Any, Any]:
    """SSIM's two maps: luminance, and contrast times structure. For NumPy or JAX."""
    mean_x, mean_y = local_mean(x), local_mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = local_mean(x * y) - product, local_mean(x * x + y * y) - squares
    luminance = (2 * product + SSIM_K1**2) / (squares + SSIM_K1**2)
    return luminance, (2 * covariance + SSIM_K2**2) / (variances + SSIM_K2**2)


def _local_mean(x: np.ndarray) -> np.ndarray:
    reach = SSIM_WINDOW // 2
    return cv2.GaussianBlur(x, (SSIM_WINDOW, SSIM_WINDOW), SSIM_SIGMA)[reach:-reach, reach:-reach]
