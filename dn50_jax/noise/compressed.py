"""Recognises white noise that JPEG has compressed.

JPEG drops the highest frequencies and most of the colour, which is where white noise is usually
measured. It keeps the middle frequencies of the luma, where white noise still has a flat spectrum.
"""

from typing import NamedTuple

import numpy as np

from dn50_jax.noise.blocks import CHROMA, MIN_BLOCKS, SIDE, Blocks, energy
from dn50_jax.pixels import LUMA_WEIGHTS

# JPEG's luma, scaled so that white noise has the same σ in it as in each channel.
LUMA = np.array([LUMA_WEIGHTS], np.float32) / 0.6686
SMOOTH_SHARE = 1 / 8
# Compression adds an error of its own, so the network does best with σ raised by this factor.
ALLOWANCE = 1.25


class Compressed(NamedTuple):
    # The σ to give the network, from 0 to 255.
    sigma: float
    # How likely it is that the noise is compressed white noise, from 0 to 1.
    likelihood: float

    def mixed_with(self, plain_sigma: float, plain_likelihood: float) -> float:
        """Blends this σ with the one measured as if there were no JPEG, by their likelihoods."""
        rest = (1 - self.likelihood) * plain_likelihood
        share = self.likelihood and self.likelihood / (self.likelihood + rest)
        return share * self.sigma + (1 - share) * plain_sigma


def measure_compressed(blocks: Blocks) -> Compressed:
    """Measures compressed white noise in the blocks that `noisy_blocks` has kept.

    It needs a colour picture, since only colour tells such noise from a texture.
    """
    if len(blocks) < 4 * MIN_BLOCKS or blocks.samples.shape[1:] != (3, SIDE, SIDE):
        return Compressed(0.0, 0.0)

    def band(first: int, last: int) -> np.ndarray:
        return np.flatnonzero((blocks.frequency >= first) & (blocks.frequency <= last))

    luma, chroma = LUMA @ blocks.spectra, CHROMA @ blocks.spectra
    energies = np.square(luma[:, 0]) / blocks.variance_kept.mean(1)[:, None]
    # Each half of the coefficients picks the smoothest blocks for measuring the other half, so that
    # the choice adds no bias.
    halves, count = (band(1, 5)[::2], band(1, 5)[1::2]), int(SMOOTH_SHARE * len(blocks))
    chosen = [np.argsort(energies[:, half].mean(1))[: max(count, MIN_BLOCKS)] for half in halves]
    smoothest = np.concatenate(chosen)
    spectrum = energies[smoothest].mean(0)
    for others, half in zip(chosen[::-1], halves, strict=True):
        spectrum[half] = energies[others][:, half].mean(0)
    variance = max(float(spectrum[band(4, 5)].mean()), 1e-12)

    low = np.concatenate([luma, chroma], 1)[smoothest][..., band(1, 2)]
    middles = energies[:, band(3, 6)].mean(1)
    is_flat = energies[:, band(1, 2)].mean(1) < 1.5 * middles
    usual = np.median(middles[is_flat]) if is_flat.sum() >= MIN_BLOCKS else np.inf
    finest = spectrum[band(9, 14)].mean()

    def rises(measured: float, start: float, end: float) -> float:
        return float(np.interp(measured / variance, (start, end), (0, 1)))

    # Signs of something else. Each rises from 0, at the most that such noise shows, to 1, where it
    # is certain.
    doubts = (
        # Scenes, and a camera's processed noise, are stronger at low frequencies.
        rises(spectrum[band(1, 2)].mean(), 2.0, 2.5),
        # A sensor's noise has blotches of colour, and uncompressed noise has fine colour.
        rises(energy(low[:, 1:]).mean(), 0.6, 0.85),
        rises(np.median(energy(CHROMA @ blocks.fine)), 0.05, 0.12),
        # Uneven noise is stronger in most places than in the smoothest.
        rises(usual, 2.0, 2.6),
        # A texture such as gravel has no random colour. JPEG takes that from noise only when it
        # also takes the highest frequencies of the luma.
        min(1 - rises(_random_color(low), 0.04, 0.08), rises(finest, 0.01, 0.04)),
        # Faint noise cannot be told from a clean JPEG.
        float(np.interp(255 * variance**0.5, (4, 7), (1, 0))),
    )
    return Compressed(min(255, ALLOWANCE * 255 * variance**0.5), 1 - max(doubts))


def _random_color(coefficients: np.ndarray) -> float:
    """The least variance in any chroma direction, after removing what correlates with the luma."""
    covariance = np.einsum("bif,bjf->ij", coefficients, coefficients) / coefficients[:, 0].size
    explained = np.outer(covariance[0, 1:], covariance[0, 1:]) / max(covariance[0, 0], 1e-12)
    return float(np.linalg.eigvalsh(covariance[1:, 1:] - explained)[0])
