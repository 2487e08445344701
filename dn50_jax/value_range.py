"""Finds the range of values that a picture uses, such as 12 bits in 16 or counts of 100 to 700.

Networks are trained on pictures that run from black to white, so that range is stretched to [0, 1]
before they see it.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dn50_jax.errors import UserError
from dn50_jax.pixels import MAX_FLOAT_SAMPLE, bands, is_float

# A picture that fills this fraction of its type's range is not stretched, as it would gain little.
FULL_ENOUGH = 0.8
# A value belongs to the scene if a whole square of this side reaches it. No hot pixel fills one.
PATCH = 3
# The nine samples of such a square typically span this many σ of Gaussian noise.
SIGMAS_IN_A_PATCH = 3
# Thin details belong to the scene too, if they make up more than this fraction of the samples.
RARE = 0.001
# Medians and quantiles are taken from about this many values.
SAMPLE_SIZE = 2**16
# Noise stays within `NOISE_REACH` σ. Averaging squares of side `BLOCK` divides σ by `BLOCK`.
NOISE_REACH, BLOCK = 6, 8


class ValueRange(NamedTuple):
    """The values, in a picture's own unit, that a network sees as 0 and 1."""

    black: float
    white: float

    @property
    def span(self) -> float:
        return self.white - self.black

    def is_standard(self, dtype: DTypeLike) -> bool:
        """Whether this is the whole range of uint8 or uint16, or 0 to 1 in floats."""
        is_usual = is_float(dtype) or np.dtype(dtype) in (np.uint8, np.uint16)
        return is_usual and self == full_range(dtype)

    def stretch(self, pixels: np.ndarray) -> np.ndarray:
        """Maps the range to [0, 1] in float32, with clipping. A standard range is left as it is."""
        if self.is_standard(pixels.dtype):
            return pixels
        stretched = np.empty(pixels.shape, np.float32)
        for band in bands(pixels):
            # Float32 would lose a narrow range that lies far from zero.
            shifted = np.subtract(pixels[band], self.black, dtype=np.float64)
            stretched[band] = shifted.clip(0, self.span) / self.span
        return stretched

    def restore(self, floats: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Clips to [0, 1], undoes `stretch` and rounds to `dtype`."""
        precision = np.float32 if self.is_standard(dtype) else np.float64
        samples: np.ndarray = floats.clip(0, 1).astype(precision)
        samples *= self.span
        samples += self.black
        if not is_float(dtype):
            np.rint(samples, out=samples).clip(*full_range(dtype), out=samples)
        return samples.astype(dtype, copy=False)

    def excludes(self, samples: np.ndarray) -> np.ndarray:
        return (samples < np.float64(self.black)) | (samples > np.float64(self.white))

    def sigma_scale(self, dtype: DTypeLike) -> float:
        """The factor that turns a σ as users state it into the σ of the stretched picture."""
        return self._stated_span(dtype) / self.span

    def widened(self, factor: float, dtype: DTypeLike) -> ValueRange:
        """This range made `factor` times as wide, but no wider than the type's full range."""
        if factor <= 1 or (most := self.sigma_scale(dtype)) <= 1:
            return self
        span = factor * self.span if factor < most else self._stated_span(dtype)
        black = min(self.black, max(full_range(dtype).black, self.white - span))
        return ValueRange(black, black + span)

    def _stated_span(self, dtype: DTypeLike) -> float:
        """The span that σ = 255 stands for: all of an 8-bit or 16-bit type, or 1 in floats.

        Wider integers, and floats far above 1, have no white, so their σ is in their own unit.
        """
        if is_float(dtype):
            has_white = max(-self.black, self.white) < MAX_FLOAT_SAMPLE
        else:
            has_white = np.dtype(dtype).itemsize <= 2
        return full_range(dtype).span if has_white else 255


def full_range(dtype: DTypeLike) -> ValueRange:
    if is_float(dtype):
        return ValueRange(0.0, 1.0)
    limits = np.iinfo(np.dtype(dtype).name)
    return ValueRange(float(limits.min), float(limits.max))


def find_range(planes: Iterable[np.ndarray]) -> ValueRange:
    """Finds one range for some pictures of one type, each HW or HWC without alpha.

    It reads each picture once. Hot pixels, flat borders, blank planes and NaN are ignored, and so
    may lie outside the range.
    """
    scenes, blanks, dtype = [], [], None
    for plane in planes:
        samples, dtype = np.atleast_3d(plane), plane.dtype
        if scene := _find_scene(samples):
            scenes.append(scene)
        elif (finite := samples[np.isfinite(samples)]).size:
            low, high = float(finite.min()), float(finite.max())
            blanks.append(_Scene(low, high, fits_type=_has_white(dtype, low, high)))
    if dtype is None or not (scenes or blanks):
        raise UserError("expected a picture, but every sample is NaN or infinite")
    lows, highs, fits = zip(*scenes or blanks, strict=True)
    low, high, full = min(lows), max(highs), full_range(dtype)
    filled = (min(high, full.white) - max(low, full.black)) / full.span
    if all(fits) and (filled >= FULL_ENOUGH or not scenes):
        return full
    return ValueRange(low, high if high > low else low + max(1, abs(low)))


class _Scene(NamedTuple):
    low: float
    high: float
    # Whether the type's full range is a possible range for it.
    fits_type: bool


def _has_white(dtype: np.dtype, low: float, high: float) -> bool:
    return low >= 0 and high <= 1 if is_float(dtype) else dtype.itemsize <= 2


def _find_scene(samples: np.ndarray) -> _Scene | None:
    """A picture's lowest and highest values, with noise but without outliers.

    None if it is flat.
    """
    darkest, brightest = (_over_patches(pick, samples) for pick in (np.minimum, np.maximum))
    varies = (darkest < brightest) & np.isfinite(darkest) & np.isfinite(brightest)
    if not varies.any():
        return None
    darkest, brightest = darkest[varies], brightest[varies]
    spread = float(np.median(_some(brightest) - _some(darkest)))
    bottom, top = sorted((float(brightest.min()), float(darkest.max())))

    # Thin details count only if they are near the scene's values, since hot pixels may be many too.
    reach = top - bottom + 2 * spread
    left, some, right = _some(samples[:, :-2]), _some(samples[:, 1:-1]), _some(samples[:, 2:])
    is_flat = (some == left) | (some == right)
    near = some[~is_flat & (some >= bottom - reach) & (some <= top + reach)]
    if near.size:
        rare_low, rare_high = np.quantile(near, [RARE, 1 - RARE])
        bottom, top = min(bottom, rare_low), max(top, rare_high)

    margin = spread + (top - bottom) / 10
    floor, ceiling = np.float64(bottom - margin), np.float64(top + margin)
    low, high = float(samples.min()), float(samples.max())
    fits_type = _has_white(samples.dtype, low, high) or (
        is_float(samples.dtype) and _is_unit_with_noise(samples, spread / SIGMAS_IN_A_PATCH)
    )
    if not floor <= low <= high <= ceiling:
        parts = (samples[band] for band in bands(samples))
        kept = (part[(part >= floor) & (part <= ceiling)] for part in parts)
        extremes = [float(end) for part in kept if part.size for end in (part.min(), part.max())]
        low, high = min(extremes), max(extremes)
    return _Scene(low, high, fits_type)


def _is_unit_with_noise(samples: np.ndarray, sigma: float) -> bool:
    """Whether floats lie within [0, 1], but for what unclipped noise of `sigma` could explain."""

    def stays_within(values: np.ndarray, reach: float) -> bool:
        return not ((values < -reach) | (values > 1 + reach)).any()

    if not stays_within(samples, NOISE_REACH * sigma):
        return False
    side = min(BLOCK, *samples.shape[:2])
    means = _over_patches(functools.partial(np.add, dtype=np.float32), samples, side) / side**2
    return stays_within(means, NOISE_REACH * sigma / side)


def _over_patches(
    combine: Callable[..., np.ndarray], samples: np.ndarray, side: int = PATCH
) -> np.ndarray:
    """Reduces each square patch to one value per channel, with `combine`."""
    height, width = (length - length % side for length in samples.shape[:2])
    rows = functools.reduce(combine, (samples[row:height:side] for row in range(side)))
    return functools.reduce(combine, (rows[:, column:width:side] for column in range(side)))


def _some(values: np.ndarray) -> np.ndarray:
    """A random subset of an array's values, always from the same positions for the same shape."""
    if values.size > SAMPLE_SIZE:
        values = values[_places(values.shape)]
    return values.astype(np.float64).ravel()


@functools.lru_cache(8)
def _places(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    # Sorted indices read memory in order, which is faster.
    flat = np.sort(np.random.default_rng(0).integers(math.prod(shape), size=SAMPLE_SIZE))
    return np.unravel_index(flat, shape)
