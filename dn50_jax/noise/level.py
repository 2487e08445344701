"""Measures the white noise in a picture, allowing for clipping."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.noise.blocks import (
    CHROMA,
    MAX_EVEN_SPREAD,
    MIN_BLOCKS,
    Blocks,
    energy,
    spread_beyond_chance,
)
from dn50_jax.noise.compressed import measure_compressed
from dn50_jax.pixels import as_pixels, is_grey, split_alpha

# σ is estimated from the smoothest blocks: those that could be pure noise, but at least and at most
# these fractions of all blocks.
LEAST_SMOOTH, MOST_SMOOTH = 0.05, 0.3
# White noise has equal energy at coarse and fine scales. A ratio above this means texture.
MAX_WHITE_RATIO = 1.6
# The colour direction that is orthogonal to `CHROMA`.
LUMA = np.full((1, 3), 3**-0.5, np.float32)
# Luma this much noisier than chroma means monochrome noise, or chroma that JPEG subsampled.
LUMA_EXCESS = 1.5
# A block with less than this fraction of the usual noise variance is a border or a caption.
QUIET = 1 / 30


class Level(NamedTuple):
    # The estimate, from 0 to 255.
    sigma: float
    # The indices of the blocks that σ was measured in.
    smoothest: np.ndarray
    # Their energy at coarse scales, divided by that at fine scales.
    coarseness: float


def estimate_sigma(noisy: ArrayLike) -> float:
    """Estimates the σ, from 0 to 255, that a picture's white noise had before any clipping."""
    color, _ = split_alpha(np.atleast_3d(as_pixels(noisy)))
    return white_sigma(Blocks.of(color[..., :1] if is_grey(color) else color))


def white_sigma(blocks: Blocks) -> float:
    if not len(noisy := noisy_blocks(blocks)):
        return 0.0
    return measure_compressed(noisy).mixed_with(measure(noisy).sigma, 1)


def noisy_blocks(blocks: Blocks) -> Blocks:
    """The blocks without frames, captions and quiet borders, or no blocks if most are graphics."""
    if blocks.are_too_small or 2 * blocks.are_grainy.sum() <= (blocks.contrast > 0).sum():
        return blocks.where(np.zeros(len(blocks), bool))
    blocks = blocks.where(blocks.are_grainy)
    variances, is_white = variances_of(blocks.fine, blocks), could_be_white(blocks)
    if is_white.sum() < max(MIN_BLOCKS, LEAST_SMOOTH * len(blocks)):
        return blocks
    return blocks.where(variances >= QUIET * np.quantile(variances[is_white], 0.75))


def could_be_white(blocks: Blocks) -> np.ndarray:
    """Whether each block could be pure white noise."""
    fine, coarse = (energy(_detail_free(part)) for part in (blocks.fine, blocks.coarse))
    return coarse < MAX_WHITE_RATIO * fine


def variances_of(coefficients: np.ndarray, blocks: Blocks) -> np.ndarray:
    """Each block's noise variance before clipping, measured in these of its coefficients."""
    return energy(_detail_free(coefficients)) / blocks.variance_kept.mean(1)


def _detail_free(coefficients: np.ndarray) -> np.ndarray:
    return coefficients if coefficients.shape[1] == 1 else CHROMA @ coefficients


def measure(blocks: Blocks) -> Level:
    """Measures σ in the blocks that `noisy_blocks` has kept. There must be at least one."""
    if blocks.samples.shape[1] == 1:
        return _measure_along(np.ones((1, 1), np.float32), blocks)
    chroma, luma = _measure_along(CHROMA, blocks), _measure_along(LUMA, blocks)
    is_monochrome = luma.coarseness <= MAX_WHITE_RATIO and luma.sigma > LUMA_EXCESS * chroma.sigma
    # Under white noise, a fine pattern gives the luma an excess too, but an uneven one.
    if is_monochrome and chroma.coarseness <= MAX_WHITE_RATIO:
        return luma if _is_even_in_luma(blocks) else chroma
    return luma if is_monochrome else chroma


def _is_even_in_luma(blocks: Blocks) -> bool:
    fine, coarse = (variances_of(LUMA @ part, blocks) for part in (blocks.fine, blocks.coarse))
    variances = fine[coarse < MAX_WHITE_RATIO * fine]
    if len(variances) < MIN_BLOCKS:
        return True
    return spread_beyond_chance(variances, blocks.fine.shape[2]) <= MAX_EVEN_SPREAD


def _measure_along(axes: np.ndarray, blocks: Blocks) -> Level:
    """Measures σ along these colour axes, from the fine-scale energy of the smoothest blocks."""
    fine, coarse = energy(axes @ blocks.fine), energy(axes @ blocks.coarse)
    kept = blocks.variance_kept.mean(1)
    # Noise at coarse scales is independent of that at fine ones, so ranking by it adds no bias.
    # Only far more fine energy than noise could have, as in a weave, counts against a block.
    roughness = np.maximum(energy(blocks.coarse), energy(blocks.fine) / 2) / kept
    order, count = np.argsort(roughness), MOST_SMOOTH * len(blocks)
    for _ in range(3):
        smoothest = order[: int(max(count, LEAST_SMOOTH * len(blocks), MIN_BLOCKS))]
        variance = fine[smoothest].sum() / kept[smoothest].sum()
        count = min(count, np.sum(roughness < MAX_WHITE_RATIO * variance))
    coarseness = float(coarse[smoothest].sum() / (fine[smoothest].sum() + 1e-12))
    variance /= max(coarseness / MAX_WHITE_RATIO, 1)
    return Level(255 * min(1.0, float(variance) ** 0.5), smoothest, coarseness)
