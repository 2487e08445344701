"""Gaussian noise on the host: adding it reproducibly, and measuring it in a picture."""

import functools
import hashlib
import unicodedata

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.pixels import as_pixels, from_unit, is_grey, split_alpha, to_unit

BLOCK = 8
MAX_BLOCKS = 2048
# The share of blocks, those with the least structure, that the estimate rests on.
SMOOTH_SHARE = 0.3
# A block's coefficients whose two frequencies add up to less than this measure its structure.
FINE_FREQUENCY = 7
# The two directions of colour that hold no brightness, and so little of a picture's detail.
CHROMA = np.array([[1, 0, -1], [1, -2, 1]]) / np.sqrt([[2], [6]])


def check_sigma(sigma: float | None) -> float | None:
    if sigma is not None and not 0 <= sigma <= 255:
        raise UserError(f"σ must be from 0 to 255, got {sigma}")
    return sigma


def add_noise(
    clean: np.ndarray, sigma: float, *, seed: int = 0, name: str = "", clipped: bool = True
) -> np.ndarray:
    """Adds noise of `sigma` (0 to 255) to uint8 or uint16 pixels. `seed` and `name` fix it.

    Clipped, the result is rounded to the same type. Otherwise it is float32, with white at 1.
    """
    check_sigma(sigma)
    digest = hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="replace")).digest()
    rng = np.random.default_rng([seed, int.from_bytes(digest[:8])])
    noisy = rng.standard_normal(clean.shape, np.float32)
    noisy *= sigma / 255
    noisy += to_unit(clean)
    return from_unit(noisy, clean.dtype) if clipped else noisy


def estimate_sigma(noisy: np.ndarray) -> float:
    """The σ (0 to 255) of the white noise in a picture, before any clipping.

    It is the fine-scale energy of the smoothest blocks. Smoothness is judged at coarser scales,
    whose noise is independent, so choosing the blocks does not bias the estimate.
    """
    color, _ = split_alpha(np.atleast_3d(as_pixels(noisy)))
    blocks = _sample_blocks(color[..., :1] if is_grey(color) else color)
    is_clipped = blocks.min() >= 0 and blocks.max() <= 1
    means = blocks.mean((2, 3))
    rows, columns = blocks.shape[2:]
    coefficients = _dct_matrix(rows) @ blocks @ _dct_matrix(columns).T
    coefficients = coefficients.reshape(*means.shape, -1)
    frequency = np.add.outer(np.arange(rows) / rows, np.arange(columns) / columns).ravel() * BLOCK
    fine, coarse = frequency >= FINE_FREQUENCY, (frequency > 0) & (frequency < FINE_FREQUENCY)
    if not fine.any():
        return 0.0
    structure = np.square(coefficients[..., coarse]).mean((1, 2)) if coarse.any() else means[:, 0]
    detail = coefficients[..., fine]
    energy = np.square(CHROMA @ detail if means.shape[1] == 3 else detail).mean((1, 2))

    # Frames, captions and blown highlights have no noise, and say nothing of the rest.
    noisy_blocks = energy > 1e-10
    if noisy_blocks.mean() < 0.1:
        return 0.0
    means, structure, energy = means[noisy_blocks], structure[noisy_blocks], energy[noisy_blocks]
    sigma, kept = np.sqrt(np.median(energy)), np.ones(len(energy))
    for _ in range(8):
        if is_clipped:
            kept = _variance_kept(means, sigma).mean(1)
        smoothest = np.argsort(structure / kept)[: max(16, int(SMOOTH_SHARE * len(energy)))]
        sigma = min(np.sqrt(energy[smoothest].sum() / kept[smoothest].sum()), 1.0)
    return float(255 * sigma)


def _sample_blocks(picture: np.ndarray) -> np.ndarray:
    """Blocks from all over the picture, as (block, channel, row, column)."""
    height, width, _ = picture.shape
    shape = min(BLOCK, height), min(BLOCK, width)
    windows = np.lib.stride_tricks.sliding_window_view(picture, shape, (0, 1))[::BLOCK, ::BLOCK]
    count = windows.shape[0] * windows.shape[1]
    chosen = np.random.default_rng(0).choice(count, min(count, MAX_BLOCKS), replace=False)
    return to_unit(windows[np.divmod(chosen, windows.shape[1])])


@functools.cache
def _dct_matrix(size: int) -> np.ndarray:
    cosines = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)


def _variance_kept(observed_means: np.ndarray, sigma: float) -> np.ndarray:
    """The share of the noise's variance that survives clipping, in blocks of these means."""
    draws = np.linspace(-5, 5, 201)
    density = np.exp(-(draws**2) / 2)
    density /= density.sum()
    # Flat grey levels, closer together near black and white, where clipping bites.
    levels = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
    clipped = np.clip(levels[:, None] + sigma * draws, 0, 1)
    means = clipped @ density
    variances = np.square(clipped - means[:, None]) @ density
    return np.interp(observed_means, means, variances) / sigma**2
