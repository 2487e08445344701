"""Measures the white noise in a picture, allowing for clipping."""

import functools
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dn50_jax.pixels import as_pixels, is_grey, split_alpha, to_unit

BLOCK = 8
MIN_BLOCKS, MAX_BLOCKS = 16, 1024
# An estimate rests on the smoothest blocks: those that could be pure noise, within these shares.
LEAST_SMOOTH, MOST_SMOOTH = 0.05, 0.3
# A block's coefficients whose two frequencies add up to less than this measure its structure.
FINE_FREQUENCY = 7
# Noise has as much energy at coarse scales as at fine ones. Past this ratio it is texture.
MAX_WHITE_RATIO = 1.6
# Even on white, noise saturates half the samples and so leaves a quarter of neighbours equal.
MAX_SATURATED, MAX_REPEATED = 0.8, 0.45
# Orthonormal directions of colour. Those without brightness hold little of a picture's detail.
LUMA = np.full((1, 3), 3**-0.5, np.float32)
CHROMA = (np.array([[1, 0, -1], [1, -2, 1]]) / np.sqrt([[2], [6]])).astype(np.float32)
# Brightness this much noisier than colour means monochrome noise, or colour that JPEG subsampled.
LUMA_EXCESS = 1.5


class _Estimate(NamedTuple):
    sigma: float
    is_white: bool


def estimate_sigma(noisy: np.ndarray) -> float:
    """The σ, from 0 to 255, that the noise in a picture had before any clipping."""
    color, _ = split_alpha(np.atleast_3d(as_pixels(noisy)))
    blocks = _noisy_blocks(_sample_blocks(color[..., :1] if is_grey(color) else color))
    if not len(blocks) or min(blocks.shape[2:]) < 3:
        return 0.0
    rows, columns = blocks.shape[2:]
    transform = np.kron(_dct_matrix(rows), _dct_matrix(columns))
    # Block by block: one large product wakes BLAS's threads, which then spin against XLA's.
    spectra = blocks.reshape(*blocks.shape[:2], -1) @ np.ascontiguousarray(transform.T)
    frequency = BLOCK * np.add.outer(np.arange(rows) / rows, np.arange(columns) / columns).ravel()
    fine = spectra[..., frequency >= FINE_FREQUENCY]
    coarse = spectra[..., (frequency > 0) & (frequency < FINE_FREQUENCY)]
    kept = _variance_kept(_saturation(blocks)).mean(1)
    # Noise at coarse scales is independent of that at fine ones, so this choice adds no bias.
    roughness = np.square(coarse).mean((1, 2)) / kept
    if blocks.shape[1] == 1:
        return _estimate(fine, coarse, roughness, kept).sigma
    chroma, luma = (
        _estimate(axes @ fine, axes @ coarse, roughness, kept) for axes in (CHROMA, LUMA)
    )
    return luma.sigma if luma.is_white and luma.sigma > LUMA_EXCESS * chroma.sigma else chroma.sigma


def _estimate(
    fine: np.ndarray, coarse: np.ndarray, roughness: np.ndarray, kept: np.ndarray
) -> _Estimate:
    """From the fine-scale energy of the smoothest blocks."""
    energy, coarse_energy = np.square(fine).mean((1, 2)), np.square(coarse).mean((1, 2))
    order, count = np.argsort(roughness), MOST_SMOOTH * len(energy)
    for _ in range(3):
        smoothest = order[: int(max(count, LEAST_SMOOTH * len(energy), MIN_BLOCKS))]
        variance = energy[smoothest].sum() / kept[smoothest].sum()
        count = min(count, np.sum(roughness < MAX_WHITE_RATIO * variance))
    excess = coarse_energy[smoothest].sum() / (MAX_WHITE_RATIO * energy[smoothest].sum() + 1e-12)
    return _Estimate(255 * min(1.0, float(variance / max(excess, 1)) ** 0.5), is_white=excess <= 1)


def _saturation(blocks: np.ndarray) -> np.ndarray:
    return ((blocks == 0) | (blocks == 1)).mean((2, 3))


def _noisy_blocks(blocks: np.ndarray) -> np.ndarray:
    """Leaves out frames and captions. If most of the rest is graphics, none is noise."""
    planes = blocks.reshape(len(blocks), blocks.shape[1], -1)
    is_flat = (planes == planes[..., :1]).all((1, 2))
    repeats = [np.diff(blocks, axis=axis).reshape(len(blocks), -1) == 0 for axis in (2, 3)]
    is_noisy = ~is_flat & (_saturation(blocks).mean(1) < MAX_SATURATED)
    is_noisy &= np.hstack(repeats).sum(1) <= MAX_REPEATED * sum(r.shape[1] for r in repeats)
    return blocks[is_noisy & (2 * is_noisy.sum() > (~is_flat).sum())]


def _sample_blocks(picture: np.ndarray) -> np.ndarray:
    """Blocks from all over the picture, as (block, channel, row, column)."""
    height, width, _ = picture.shape
    shape = min(BLOCK, height), min(BLOCK, width)
    windows = np.lib.stride_tricks.sliding_window_view(picture, shape, (0, 1))[::BLOCK, ::BLOCK]
    count = windows.shape[0] * windows.shape[1]
    chosen = np.random.default_rng(0).choice(count, min(count, MAX_BLOCKS), replace=False)
    return to_unit(np.ascontiguousarray(windows[np.divmod(chosen, windows.shape[1])]))


@functools.cache
def _dct_matrix(size: int) -> np.ndarray:
    cosines = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)


def _variance_kept(saturation: np.ndarray) -> np.ndarray:
    """The share of a Gaussian's variance that is left when this share of its draws is clipped."""
    return np.interp(saturation, *_clipping_table())


@functools.cache
def _clipping_table() -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / 1000) for rank in range(1000)])
    clipped = np.arange(0, 601, 10)
    return clipped / 1000, np.array([np.maximum(quantiles, quantiles[n]).var() for n in clipped])
