"""The natural scene statistics that BRISQUE and NIQE share (Mittal et al., 2012 and 2013)."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import gamma

_WINDOW = cv2.getGaussianKernel(7, 7 / 6)
# Keys' cubic kernel at twice its width, as in MATLAB's `imresize`, which the models expect.
_HALVING = np.array([-3, -9, 29, 111, 111, 29, -9, -3]) / 256
_NEIGHBOURS = (0, 1), (1, 0), (1, 1), (1, -1)
# Anything smaller is the blur's rounding error in a flat area, whose sign would count as data.
_ROUNDING = 1e-9

_SHAPES = np.linspace(0.2, 10, 9801)
# E[|x|]² / E[x²] for a generalised Gaussian of each shape.
_MOMENT_RATIOS = gamma(2 / _SHAPES) ** 2 / (gamma(1 / _SHAPES) * gamma(3 / _SHAPES))


class Fit(NamedTuple):
    """Asymmetric generalised Gaussians, with a standard deviation for each side of zero.

    A side with no values gives NaN.
    """

    shape: np.ndarray
    left: np.ndarray
    right: np.ndarray
    # The variance and the shape of a symmetric fit.
    variance: np.ndarray
    symmetric_shape: np.ndarray

    @property
    def scale_per_deviation(self) -> np.ndarray:
        return np.sqrt(gamma(1 / self.shape) / gamma(3 / self.shape))

    @property
    def mean(self) -> np.ndarray:
        lean = (self.right - self.left) * self.scale_per_deviation
        return lean * gamma(2 / self.shape) / gamma(1 / self.shape)


def halve(grey: np.ndarray) -> np.ndarray:
    blurred = cv2.sepFilter2D(
        grey, cv2.CV_64F, _HALVING, _HALVING, anchor=(3, 3), borderType=cv2.BORDER_REFLECT
    )
    return np.ascontiguousarray(blurred[::2, ::2])


def normalize_contrast(grey: np.ndarray, border: int) -> np.ndarray:
    """Each pixel minus the local mean, divided by the local standard deviation."""

    def blur(x: np.ndarray) -> np.ndarray:
        # In float32, the variance of a bright, smooth area would be mostly rounding error.
        return cv2.sepFilter2D(x, cv2.CV_64F, _WINDOW, _WINDOW, borderType=border)

    mean = blur(grey)
    variance = (blur(np.square(grey)) - mean * mean).astype(np.float32)
    detail = (grey - mean).astype(np.float32)
    detail[np.abs(detail) < _ROUNDING] = 0
    return detail / (np.sqrt(np.abs(variance)) + 1)


def fit_with_neighbours(blocks: np.ndarray) -> list[Fit]:
    """A fit to each block's pixels, and then one to their products with each of four neighbours."""
    products = (blocks * np.roll(blocks, shift, (-2, -1)) for shift in _NEIGHBOURS)
    return [fit(blocks), *map(fit, products)]


@np.errstate(divide="ignore", invalid="ignore")
def fit(blocks: np.ndarray) -> Fit:
    """Fits by matching moments, over the last two axes."""
    below, above = _sums(np.minimum(blocks, 0)), _sums(np.maximum(blocks, 0))
    left, right = (np.sqrt(squares / count) for count, _, squares in (below, above))
    _, magnitude, variance = (below + above) / (blocks.shape[-2] * blocks.shape[-1])
    ratio = magnitude**2 / variance
    skew = (left**3 + right**3) * (left + right) / (left**2 + right**2) ** 2
    return Fit(_shape_for(ratio * skew), left, right, variance, _shape_for(ratio))


def _sums(side: np.ndarray) -> np.ndarray:
    """The number of values that are not zero, their magnitudes' sum, and their squares' sum."""
    # Rows are short enough to add up in float32.
    rows = np.einsum("...x->...", np.sign(side)), np.einsum("...x->...", side)
    return np.abs(np.sum([*rows, np.einsum("...x,...x->...", side, side)], -1, np.float64))


def _shape_for(ratio: np.ndarray) -> np.ndarray:
    return np.interp(ratio, _MOMENT_RATIOS, _SHAPES)
