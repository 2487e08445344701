"""Analyses a picture before a network sees it: its value range, its gaps and its noise."""

import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.errors import UserError
from dn50_jax.inference.gaps import find_gaps, without_hot_pixels
from dn50_jax.noise import check_sigma
from dn50_jax.noise.blocks import Blocks
from dn50_jax.noise.diagnosis import diagnose
from dn50_jax.noise.level import white_sigma
from dn50_jax.noise.tint import find_tint
from dn50_jax.pixels import as_array, as_samples, bands, is_float, is_grey, split_alpha, to_unit
from dn50_jax.value_range import ValueRange, find_range, full_range

Kind = Literal["white", "real", "none"]
SURVEYED_PLANES = 8


class Noisy(NamedTuple):
    """A picture to denoise."""

    # HW, or HWC of grey or RGB, with or without alpha.
    pixels: ArrayLike
    # The σ of its white noise, from 0 to 255. By default the denoiser's σ, or else an estimate.
    sigma: float | None = None
    # Black and white, in the pixels' own unit. By default they are found in the picture.
    value_range: tuple[float, float] | None = None
    # Anything that the caller wants back beside the result.
    tag: Any = None
    # The weight of the network for real noise, which the planes of a stack share (see
    # `find_real_share`). By default it is found for each picture.
    real_share: float | None = None


class Abilities(NamedTuple):
    """What a denoiser's networks were trained for."""

    # The σ range of each of its networks for white noise.
    sigma_ranges: Sequence[tuple[float, float]]
    grey_noise: bool
    # 1 to treat all noise as real, 0 to treat it as white, or None to diagnose each picture.
    real_share: float | None


class Finding(NamedTuple):
    """The noise that was found in a stretched picture."""

    kind: Kind
    sigma: float
    # The fraction of the result that comes from the network for real noise.
    real_share: float = 0.0
    # Whether that fraction was diagnosed from the picture, and not fixed by a setting.
    is_diagnosed: bool = False


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A picture that is ready for the networks, with what is needed to convert their result."""

    # The picture as it was given.
    original: np.ndarray
    # HWC, in this machine's byte order, and perhaps with its hot pixels replaced.
    samples: np.ndarray
    value_range: ValueRange
    # The networks' input, once `to_unit` is applied. A grey or tinted picture has one channel.
    stretched: np.ndarray
    # For a picture of a single tint, such as a toned print, that colour.
    tint: np.ndarray | None
    gaps: np.ndarray | None
    noise: Finding
    # The σ that the user gave, or None if it was estimated.
    given_sigma: float | None
    # The factor that turns a σ as users state it into the σ of `stretched`.
    sigma_scale: float

    @property
    def is_grey(self) -> bool:
        return self.stretched.shape[-1] == 1


def prepare(noisy: Noisy, abilities: Abilities) -> Prepared:
    original, given = as_array(noisy.pixels), check_sigma(noisy.sigma)
    samples = np.atleast_3d(as_samples(original))
    dtype, (color, _) = samples.dtype, split_alpha(samples)
    shown = np.s_[..., : 1 if is_grey(color) else 3]
    own = find_range([samples[shown]]) if noisy.value_range is None else _checked(noisy.value_range)
    real_share = 0 if given is not None and abilities.real_share is None else abilities.real_share

    # An 8-bit picture is measured unstretched, since its levels are what tells rounding from noise.
    measured_in = full_range(dtype) if dtype == np.uint8 else own
    if real_share != 0:
        samples = without_hot_pixels(samples, measured_in)
    stretched, gaps = _stretch(samples[shown], measured_in), find_gaps(samples, measured_in)
    may_be_tinted = abilities.grey_noise and stretched.shape[-1] > 1
    blocks = blocks_outside(stretched, gaps)
    tint = find_tint(blocks) if may_be_tinted else None
    stretched, scale = _along(tint, stretched), measured_in.sigma_scale(dtype)
    if given is None:
        blocks = blocks if tint is None else blocks_outside(stretched, gaps)
        noise = _measure(blocks, real_share, noisy.real_share)
    else:
        noise = _settled(given * scale, real_share or 0)

    # An estimated σ differs from plane to plane, so it must not widen a range that they share.
    needs_its_sigma = any(lowest > 0 for lowest, _ in abilities.sigma_ranges)
    is_held = given is not None or (needs_its_sigma and noisy.value_range is None)
    strongest = max((high for _, high in abilities.sigma_ranges if is_held), default=None)
    used = _range_to_use(own, dtype, noise, measured_in, strongest)
    if used != measured_in:
        stretched, gaps = _along(tint, _stretch(samples[shown], used)), find_gaps(samples, used)
        ratio = measured_in.span / used.span
        noise, scale = noise._replace(sigma=noise.sigma * ratio), scale * ratio
    return Prepared(original, samples, used, stretched, tint, gaps, noise, given, scale)


def surveyed[T](planes: Sequence[T]) -> Sequence[T]:
    """The few evenly spaced planes that `find_real_share` needs to see."""
    return planes[:: math.ceil(len(planes) / SURVEYED_PLANES)]


def find_real_share(
    planes: Iterable[np.ndarray], value_range: tuple[float, float] | None
) -> float | None:
    """The weight of the network for real noise, shared by a stack so that it does not flicker."""
    abilities = Abilities((), grey_noise=True, real_share=None)
    findings = [prepare(Noisy(plane, None, value_range), abilities).noise for plane in planes]
    shares = [finding.real_share for finding in findings if finding.is_diagnosed]
    return statistics.median(shares) if shares else None


def blocks_outside(stretched: np.ndarray, gaps: np.ndarray | None) -> Blocks:
    """The picture's blocks that contain no gap, or all its blocks if every one does."""
    blocks = Blocks.of(stretched)
    if gaps is None:
        return blocks
    is_whole = Blocks.of(gaps.view(np.uint8)[..., None]).samples.max((1, 2, 3)) == 0
    return blocks.where(is_whole) if is_whole.any() else blocks


def _measure(blocks: Blocks, fixed_share: float | None, stack_share: float | None) -> Finding:
    if fixed_share is not None:
        return _settled(white_sigma(blocks), fixed_share)
    sigma, whiteness, is_graphics, _ = diagnose(blocks)
    if is_graphics:
        return Finding("none", 0.0)
    share = 1 - whiteness if stack_share is None else stack_share
    return Finding("white" if share <= 0.5 else "real", sigma, share, is_diagnosed=True)


def _settled(sigma: float, real_share: float) -> Finding:
    return Finding("real" if real_share else "white" if sigma else "none", sigma, real_share)


def _range_to_use(
    own: ValueRange,
    dtype: np.dtype,
    noise: Finding,
    measured_in: ValueRange,
    strongest_sigma: float | None,
) -> ValueRange:
    """The picture's own range, unless the networks need a wider one."""
    # Stretching amplifies the noise, and must not take σ past what the networks were trained on.
    factor = noise.sigma * measured_in.span / own.span / strongest_sigma if strongest_sigma else 1
    if dtype == np.uint8:
        # The network for real noise infers a camera's tone curve from the levels, so they are not
        # stretched for it. This is gradual, so that nothing jumps between the two kinds of noise.
        factor = max(factor, own.sigma_scale(dtype) ** noise.real_share)
    return own.widened(factor, dtype)


def _along(tint: np.ndarray | None, color: np.ndarray) -> np.ndarray:
    """Projects a tinted picture onto its tint, which gives a grey picture."""
    if tint is None:
        return color
    grey, axis = np.empty((*color.shape[:2], 1), np.float32), tint / (tint @ tint)
    for band in bands(color):
        grey[band, :, 0] = np.einsum("hwc,c->hw", to_unit(color[band]), axis).clip(0, 1)
    return grey


def _checked(value_range: tuple[float, float]) -> ValueRange:
    black, white = map(float, value_range)
    if not -math.inf < black < white < math.inf:
        raise UserError(f"a range must rise from black to white, got {black:g} to {white:g}")
    return ValueRange(black, white)


def _stretch(color: np.ndarray, value_range: ValueRange) -> np.ndarray:
    stretched = value_range.stretch(color)
    if is_float(color.dtype) and not (is_finite := np.isfinite(stretched)).all():
        return np.where(is_finite, stretched, np.float32(0))
    return stretched
