"""Tells what kind of noise a picture has: white, some other, or none."""

from typing import NamedTuple

import numpy as np

from dn50_jax.noise.blocks import (
    CHROMA,
    MAX_EVEN_SPREAD,
    MIN_BLOCKS,
    Blocks,
    energy,
    spread_beyond_chance,
)
from dn50_jax.noise.compressed import measure_compressed
from dn50_jax.noise.level import (
    MAX_WHITE_RATIO,
    Level,
    could_be_white,
    measure,
    noisy_blocks,
    variances_of,
)
from dn50_jax.noise.shot import fit_noise_line

LEVEL = 1 / 255
# Drawn edges have at least this contrast.
STARK = 25 * LEVEL
# A hot pixel exceeds its neighbours by this much beyond the noise, which few glints do.
HOT = 50 * LEVEL
# Fine texture can make the brightness seem this many times as noisy as it is.
TEXTURE_ALLOWANCE = 3


class Diagnosis(NamedTuple):
    # The σ of the picture's white noise, from 0 to 255. Other noise may be much stronger.
    sigma: float
    # 1 if the white noise is all there is, and 0 if there is other noise. Few pictures lie between.
    whiteness: float
    # Whether the picture is text, line art or flat colour.
    is_graphics: bool
    # Whether the white noise has since been through JPEG.
    is_compressed: bool = False


def diagnose(blocks: Blocks) -> Diagnosis:
    """Diagnoses a picture's noise from its blocks, which must have one channel if it is grey."""
    if not len(noisy := noisy_blocks(blocks)):
        return Diagnosis(0.0, 0.0, _is_graphics(blocks))
    level = measure(noisy)
    spread, loud_share = _unevenness(noisy, level)
    # Signs of other noise. Each rises from 0, at the most that texture explains, to 1, where it is
    # certain.
    doubts = (
        np.interp(level.coarseness, (1.4, 2.0), (0, 1)),
        np.interp(_imbalance(noisy.where(level.smoothest)), (2.0, 3.2), (0, 1)),
        np.interp(spread, (MAX_EVEN_SPREAD, 1.5), (0, 1)),
        np.interp(_growth(noisy), (1.6, 2.4), (0, 1)),
        np.interp(loud_share, (0.005, 0.015), (0, 1)),
    )
    plain, compressed = 1 - float(max(doubts)), measure_compressed(noisy)
    sigma = compressed.mixed_with(level.sigma * _blur_allowance(noisy, level), plain)
    without_hot_pixels = float(np.interp(_hot_share(noisy, sigma), (0.9e-4, 2e-4), (1, 0)))
    whiteness = min(plain + (1 - plain) * compressed.likelihood, without_hot_pixels)
    return Diagnosis(sigma, whiteness, False, compressed.likelihood > 0.5)


def _blur_allowance(blocks: Blocks, level: Level) -> float:
    """The factor by which slightly blurred noise is stronger than its fine scales show.

    It is 1 for a grey picture, where texture looks the same as such noise.
    """
    is_grey = blocks.samples.shape[1] == 1
    return 1 if is_grey else float(np.interp(level.coarseness, (1.2, 1.45), (1, 1.1)))


def _is_graphics(blocks: Blocks) -> bool:
    """Whether blocks with sharp edges on flat colour outnumber those with grain or photons."""
    if blocks.are_too_small:
        return True
    is_scattered = energy(blocks.coarse) < MAX_WHITE_RATIO * energy(blocks.fine)
    is_dithered = (blocks.saturation == 1).all(1)
    is_noise = blocks.are_grainy | (is_scattered & ~is_dithered)
    return bool((~is_noise & (blocks.contrast > STARK)).sum() >= is_noise.sum())


def _imbalance(blocks: Blocks) -> float:
    """The noise's variance in its strongest colour direction, divided by that in its weakest."""
    fine = blocks.fine / np.sqrt(blocks.variance_kept.mean(0))[:, None]
    covariance = np.einsum("bif,bjf->ij", fine, fine)
    if len(covariance) == 1:
        return 1
    weakest, _, strongest = np.linalg.eigvalsh(covariance)
    in_chroma = np.linalg.eigvalsh(CHROMA @ covariance @ CHROMA.T)[-1]
    return max(in_chroma, strongest / TEXTURE_ALLOWANCE) / max(weakest, 1e-12)


def _unevenness(blocks: Blocks, level: Level) -> tuple[float, float]:
    """How much the noise varies between blocks, and the fraction of blocks with twice the σ."""
    if (is_white := could_be_white(blocks)).sum() < MIN_BLOCKS:
        return 1, 0
    spreads, loud_counts = [], []
    for band in (blocks.fine, blocks.finest):
        variances = variances_of(band, blocks)[is_white]
        # A colour block is measured in its two colour differences.
        spreads.append(spread_beyond_chance(variances, band.shape[2] * min(band.shape[1], 2)))
        loud_counts.append((variances > np.square(2 * level.sigma * LEVEL)).sum())
    # Texture can make the fine scales look uneven, and JPEG the finest, so both have to agree.
    return min(spreads), min(loud_counts) / len(blocks)


def _growth(blocks: Blocks) -> float:
    """The noise's variance in the bright parts, divided by that in the dark parts."""
    if (line := fit_noise_line(blocks)) is None:
        return 1
    dark, bright = line.slope * np.quantile(blocks.samples.mean((2, 3)), (0.1, 0.9)) + line.floor
    return bright / max(dark, 1e-12)


def _hot_share(blocks: Blocks, sigma: float) -> float:
    """The fraction of samples that are far brighter than all their neighbours."""
    samples, (rows, columns) = blocks.samples, blocks.samples.shape[2:]
    around = [
        samples[..., down : rows - 2 + down, across : columns - 2 + across]
        for down, across in np.ndindex(3, 3)
    ]
    middle = around.pop(4)
    return (middle - np.max(around, 0) > 4 * sigma * LEVEL + HOT).mean()
