"""Small blocks from all over a picture, in whose DCT its noise is measured."""

import dataclasses
import functools
from statistics import NormalDist
from typing import Self

import numpy as np

from dn50_jax.noise.dct import dct_matrix
from dn50_jax.pixels import to_unit

SIDE = 8
MIN_BLOCKS, MAX_BLOCKS = 16, 1024
# Two orthonormal colour directions with no brightness. They hold little of a picture's detail.
CHROMA = (np.array([[1, 0, -1], [1, -2, 1]]) / np.sqrt([[2], [6]])).astype(np.float32)
# DCT coefficients whose two frequencies add up to this or more are "fine", and mostly noise. The
# others, apart from the mean, are "coarse", and measure a block's structure.
FINE_FREQUENCY = 7
# Fine textures, such as grass or distant windows, have mostly faded by this sum.
FINEST_FREQUENCY = 10
# A noisy block stays under these fractions of clipped samples and of equal neighbours. Even on pure
# white, noise clips only half the samples, which makes a quarter of neighbours equal.
MAX_SATURATED, MAX_REPEATED = 0.8, 0.45
# The distance between a normal variable's quantiles of 15% and 85%, in standard deviations.
MIDDLE_SPAN = 2.07
# Even noise stays under this `spread_beyond_chance`.
MAX_EVEN_SPREAD = 1.25
_NOT_BY_BLOCK = ("samples", "frequency")


@dataclasses.dataclass(frozen=True)
class Blocks:
    # The shape is (block, channel, row, column), and white is 1.
    samples: np.ndarray

    @classmethod
    def of(cls, picture: np.ndarray) -> Self:
        height, width, _ = picture.shape
        shape = min(SIDE, height), min(SIDE, width)
        windows = np.lib.stride_tricks.sliding_window_view(picture, shape, (0, 1))[::SIDE, ::SIDE]
        count = windows.shape[0] * windows.shape[1]
        chosen = np.random.default_rng(0).choice(count, min(count, MAX_BLOCKS), replace=False)
        return cls(to_unit(np.ascontiguousarray(windows[np.divmod(chosen, windows.shape[1])])))

    def __len__(self) -> int:
        return len(self.samples)

    def where(self, chosen: np.ndarray) -> Self:
        part = type(self)(self.samples[chosen])
        # The cached properties of the chosen blocks still hold, so they are copied.
        known = {name: rows for name, rows in vars(self).items() if name not in _NOT_BY_BLOCK}
        vars(part).update({name: rows[chosen] for name, rows in known.items()})
        return part

    @property
    def are_too_small(self) -> bool:
        return not len(self) or min(self.samples.shape[2:]) < 3

    @functools.cached_property
    def frequency(self) -> np.ndarray:
        """For each DCT coefficient, the sum of its two frequencies: from 0 to 14."""
        rows, columns = self.samples.shape[2:]
        return SIDE * np.add.outer(np.arange(rows) / rows, np.arange(columns) / columns).ravel()

    @functools.cached_property
    def spectra(self) -> np.ndarray:
        """The blocks' DCT, of shape (block, channel, coefficient)."""
        transform = np.kron(*map(dct_matrix, self.samples.shape[2:]))
        # A batch of small matrix products. One large one would wake BLAS's threads, which then
        # compete with XLA's.
        return self._planes @ np.ascontiguousarray(transform.T)

    @functools.cached_property
    def fine(self) -> np.ndarray:
        return self.spectra[..., self.frequency >= FINE_FREQUENCY]

    @functools.cached_property
    def finest(self) -> np.ndarray:
        return self.spectra[..., self.frequency >= FINEST_FREQUENCY]

    @functools.cached_property
    def coarse(self) -> np.ndarray:
        return self.spectra[..., (self.frequency > 0) & (self.frequency < FINE_FREQUENCY)]

    @functools.cached_property
    def contrast(self) -> np.ndarray:
        return np.ptp(self._planes, axis=2).max(1)

    @functools.cached_property
    def saturation(self) -> np.ndarray:
        """The fraction of samples that are black or white, in each block and channel."""
        return ((self._planes == 0) | (self._planes == 1)).mean(2)

    @functools.cached_property
    def variance_kept(self) -> np.ndarray:
        """The fraction of the noise's variance that survives clipping, per block and channel."""
        return np.interp(self.saturation, *_clipping_table())

    @functools.cached_property
    def are_grainy(self) -> np.ndarray:
        """Whether each block's neighbouring samples differ as in noise, and not as in a caption."""
        repeats = [np.diff(self.samples, axis=axis) == 0 for axis in (2, 3)]
        repeated = np.dstack([r.reshape(*r.shape[:2], -1) for r in repeats]).mean(2)
        # One channel is enough, since a stain may leave the others empty.
        return ((repeated <= MAX_REPEATED) & (self.saturation < MAX_SATURATED)).any(1)

    @property
    def _planes(self) -> np.ndarray:
        return self.samples.reshape(*self.samples.shape[:2], -1)


def spread_beyond_chance(variances: np.ndarray, samples: int) -> float:
    """How much variances differ, relative to what chance explains. It is 1 for uniform noise.

    Each variance was measured from `samples` values.
    """
    low, high = np.quantile(variances, (0.15, 0.85))
    return high / max(low, 1e-12) / np.exp(MIDDLE_SPAN * np.sqrt(2 / samples))


def energy(coefficients: np.ndarray) -> np.ndarray:
    """The mean square in each block."""
    return np.square(coefficients).mean((1, 2))


@functools.cache
def _clipping_table() -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.array([NormalDist().inv_cdf((rank + 0.5) / 1000) for rank in range(1000)])
    clipped = np.arange(0, 601, 10)
    return clipped / 1000, np.array([np.maximum(quantiles, quantiles[n]).var() for n in clipped])
