"""Measures noise whose variance grows with the brightness, as that of counted photons does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dn50_jax.noise.blocks import MIN_BLOCKS, Blocks, energy, spread_beyond_chance
from dn50_jax.noise.level import LEAST_SMOOTH, MAX_WHITE_RATIO, measure

# Texture only adds variance, so a block with this many times the fitted variance is dropped.
OUTLIER = 2
ROUNDS = 5
# Limits for noise that is independent from pixel to pixel: on its ratio of coarse to fine energy,
# its spread around the `NoiseLine`, and its correlation between channels.
MAX_COARSENESS, MAX_SPREAD, MAX_CORRELATION = 1.4, 1.4, 0.3


class NoiseLine(NamedTuple):
    """Noise in which a sample x has the variance `slope * x + floor`, with white at 1."""

    slope: float
    floor: float


def variance(samples: Any, lines: Any) -> Any:
    """The noise variance of NHWC samples, from lines of shape (image, channel, 2). NumPy or JAX."""
    slope, floor = (lines[:, None, None, :, part] for part in range(2))
    return (slope * samples + floor).clip(0)


def fit_noise_line(blocks: Blocks) -> NoiseLine | None:
    """Fits variance against brightness. None if too few blocks look like independent noise."""
    if blocks.are_too_small:
        return None
    planes = Blocks(blocks.samples.reshape(-1, 1, *blocks.samples.shape[2:]))
    planes = planes.where(planes.are_grainy)
    if len(planes) < MIN_BLOCKS:
        return None
    fine, coarse = (energy(x) / planes.variance_kept[:, 0] for x in (planes.fine, planes.coarse))
    terms = np.c_[planes.samples.mean((1, 2, 3)), np.ones(len(planes))]
    is_noise, fitted = coarse < MAX_WHITE_RATIO * fine, np.full_like(fine, np.median(fine))
    for _ in range(ROUNDS):
        if is_noise.sum() < max(MIN_BLOCKS, LEAST_SMOOTH * len(planes)):
            return None
        # A variance's error is proportional to the variance, so the fit minimises relative errors.
        weights = is_noise / fitted
        line = np.linalg.lstsq(terms * weights[:, None], fine * weights)[0]
        fitted = np.maximum(terms @ line, fine.min())
        # Choosing by the coarse scales, whose noise is independent, adds no bias.
        is_noise = (coarse < MAX_WHITE_RATIO * fitted) & (fine < OUTLIER * fitted)
    return NoiseLine(*map(float, line))


def fit_channels(blocks: Blocks) -> tuple[NoiseLine, ...] | None:
    """A line for each channel, or None if any has no fit. An empty channel's line is zero."""
    lines = [NoiseLine(0.0, 0.0)] * blocks.samples.shape[1]
    for channel, plane in _filled_channels(blocks).items():
        if (line := fit_noise_line(plane)) is None:
            return None
        lines[channel] = line
    return tuple(lines)


def is_independent(blocks: Blocks, lines: Sequence[NoiseLine]) -> bool:
    """Whether the noise follows the lines and is independent between pixels and channels.

    Heavy texture can make this false for noise that is.
    """
    planes = _filled_channels(blocks)
    follows = all(_follows(plane, lines[channel]) for channel, plane in planes.items())
    return follows and not _are_correlated(Blocks(blocks.samples[:, list(planes)]))


def _filled_channels(blocks: Blocks) -> dict[int, Blocks]:
    channels = np.flatnonzero(np.ptp(blocks.samples, axis=(0, 2, 3))).tolist()
    return {channel: Blocks(blocks.samples[:, channel, None]) for channel in channels}


def _follows(plane: Blocks, line: NoiseLine) -> bool:
    plane = plane.where(plane.are_grainy)
    fine = energy(plane.fine) / plane.variance_kept[:, 0]
    fitted = np.maximum(line.slope * plane.samples.mean((1, 2, 3)) + line.floor, fine.min())
    is_smooth = energy(plane.coarse) < MAX_WHITE_RATIO * energy(plane.fine)
    spread = spread_beyond_chance((fine / fitted)[is_smooth], plane.fine.shape[2])
    return measure(plane).coarseness < MAX_COARSENESS and spread < MAX_SPREAD


def _are_correlated(blocks: Blocks) -> bool:
    if blocks.samples.shape[1] < 2:
        return False
    blocks = blocks.where(blocks.are_grainy)
    fine = blocks.fine[measure(Blocks(blocks.samples[:, :1])).smoothest]
    return bool(np.triu(abs(np.corrcoef(np.hstack(list(fine)))), 1).max() > MAX_CORRELATION)
