"""Gives a denoised picture the shape, type and range of the noisy one."""

import dataclasses
import math

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.inference.preparation import Prepared
from dn50_jax.inference.restraint import restrain
from dn50_jax.pixels import LUMA_WEIGHTS, as_samples, bands, split_alpha, to_unit

LUMA = np.array(LUMA_WEIGHTS, np.float32)


@dataclasses.dataclass(frozen=True)
class Strength:
    """The fractions of the brightness noise and of the colour noise that are removed."""

    brightness: float
    color: float

    def apply(self, denoised: np.ndarray, noisy: np.ndarray) -> np.ndarray:
        noise = noisy - denoised.clip(0, 1)
        grain = noise if noise.shape[-1] == 1 else np.einsum("hwc,c->hw", noise, LUMA)[..., None]
        return noisy - self.brightness * grain - self.color * (noise - grain)


def finish(picture: Prepared, denoised: np.ndarray, strength: Strength) -> tuple[np.ndarray, float]:
    """Returns the result's pixels, and the RMS of what was removed, on the same scale as σ."""
    if not all(np.isfinite(denoised[band]).all() for band in bands(denoised)):
        raise UserError("the network gave NaN or infinity; check the weights and the precision")
    result, value_range = picture.samples.copy(), picture.value_range
    color, _ = split_alpha(result)
    if restrain(picture, denoised):
        for band in bands(result):
            # The networks saw neither the gaps nor samples outside the range, so those are kept.
            is_seen = _outside_gaps(picture, band)
            if not value_range.is_standard(result.dtype):
                is_seen = is_seen & ~value_range.excludes(color[band])
            mixed = _mixed(picture, denoised, band, strength)
            np.copyto(color[band], value_range.restore(mixed, result.dtype), where=is_seen)
    noisy, _ = split_alpha(np.atleast_3d(as_samples(picture.original)))
    removed = _rms_difference(picture, noisy, color)
    pixels = result.reshape(picture.original.shape).astype(picture.original.dtype, copy=False)
    return pixels, 255 * removed / value_range.span / picture.sigma_scale


def _mixed(picture: Prepared, denoised: np.ndarray, band: slice, strength: Strength) -> np.ndarray:
    """A band of the result with the strength applied and any tint put back, with white at 1."""
    if picture.tint is None and strength == Strength(1, 1):
        return denoised[band]
    seen = to_unit(picture.stretched[band])
    if picture.tint is None:
        return strength.apply(denoised[band], seen)
    color = np.nan_to_num(to_unit(picture.value_range.stretch(picture.samples[band, :, :3])))
    return strength.apply(color + (denoised[band].clip(0, 1) - seen) * picture.tint, color)


def _rms_difference(picture: Prepared, first: np.ndarray, second: np.ndarray) -> float:
    """The RMS difference between two pictures, counting gaps as 0."""
    squares = count = 0.0
    for band in bands(picture.samples):
        difference, where = np.zeros(first[band].shape), _outside_gaps(picture, band)
        np.subtract(first[band], second[band], out=difference, where=where, dtype=np.float64)
        squares += float(np.square(difference, out=difference).sum())
        count += difference.size
    return math.sqrt(squares / count)


def _outside_gaps(picture: Prepared, band: slice) -> np.ndarray | bool:
    return True if picture.gaps is None else ~picture.gaps[band, :, None]
