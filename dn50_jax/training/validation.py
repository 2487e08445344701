"""Scores a run on central crops of held-out images, always with the same noise."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from dn50_jax.metrics import psnr
from dn50_jax.models import Network
from dn50_jax.noise import add_noise
from dn50_jax.noise.clipping import as_trained
from dn50_jax.noise.level import estimate_sigma
from dn50_jax.noise.own import OwnNoise
from dn50_jax.noise.shot import variance
from dn50_jax.pixels import are_grey, from_unit, to_8_bits, to_unit
from dn50_jax.plan import TrainedFor
from dn50_jax.recipe import Noise
from dn50_jax.sharding import COPIED, SPLIT, fetch, on_each_device, own_places, split_batch
from dn50_jax.training.corruption import corrupt
from dn50_jax.training.parameters import Parameters

PICTURED_IMAGES = 4
# If the kind or level of noise varies, the crops are repeated to give at least this many draws.
MIN_DRAWS = 8
# The size of the perturbation that SURE measures the divergence with, relative to the noise.
NUDGE = 0.1

type NetworkWith = Callable[[Parameters], Network]


class Examples(NamedTuple):
    # Floats, with white at 1.
    noisy: np.ndarray
    # Unsigned integers.
    clean: np.ndarray
    sigma: np.ndarray


class Validator:
    def __init__(self, examples: Examples, network_with: NetworkWith, mesh: Mesh) -> None:
        (self._noisy, self._clean, self._sigma), self._mesh = examples, mesh

        def denoise(parameters: Parameters, given: tuple[jax.Array, jax.Array]) -> jax.Array:
            return network_with(parameters)(*given)

        self._denoise = jax.jit(on_each_device(denoise, mesh, (COPIED, SPLIT), SPLIT))

    def __call__(self, parameters: Parameters, trained_for: TrainedFor) -> tuple[float, np.ndarray]:
        """The PSNR, and a picture of some noisy, denoised and clean images."""
        shown = np.asarray(as_trained(self._noisy, self._sigma[:, None, None, None], trained_for))
        denoised = self._outputs(parameters, shown)
        score = self._score(denoised, lambda nudge: self._outputs(parameters, shown + nudge))
        columns = [from_unit(x.copy(), self._clean.dtype) for x in (self._noisy, denoised)]
        stacked = [np.vstack(list(x[:PICTURED_IMAGES])) for x in (*columns, self._clean)]
        return score, to_8_bits(np.hstack(stacked))

    @property
    def noisy_psnr(self) -> float:
        """The PSNR of the noisy images themselves."""
        return self._score(self._noisy, lambda nudge: self._noisy + nudge)

    def _outputs(self, parameters: Parameters, noisy: np.ndarray) -> np.ndarray:
        count, mesh, outputs = len(noisy), self._mesh, []
        # Each device takes one image at a time. Those that pad the last batch are dropped.
        for first in range(0, count, mesh.size):
            own = (first + np.array(own_places(mesh.size, mesh))) % count
            given = split_batch((noisy[own], self._sigma[own]), mesh)
            outputs.extend(fetch(self._denoise(parameters, given), mesh))
        return np.nan_to_num(outputs[:count])

    def _score(self, denoised: np.ndarray, denoise: Callable[[np.ndarray], np.ndarray]) -> float:
        images = from_unit(denoised.copy(), self._clean.dtype)
        # PSNR is capped at that of rounding error, or one blank crop would dominate the mean.
        ceiling = 10 * math.log10(12 * np.iinfo(self._clean.dtype).max ** 2)
        return float(np.minimum(list(map(psnr, images, self._clean, strict=True)), ceiling).mean())


class NoisyValidator(Validator):
    """Estimates the PSNR without clean images, by Ramani's Monte Carlo SURE.

    SURE is Stein's unbiased risk estimate. It is only as good as the measurement of the noise.
    """

    def __init__(
        self, crops: np.ndarray, noises: Sequence[OwnNoise], network_with: NetworkWith, mesh: Mesh
    ) -> None:
        sigmas = np.array([noise.sigma for noise in noises], np.float32)
        super().__init__(Examples(to_unit(crops), crops, sigmas), network_with, mesh)
        self._draws = _draws_like(noises, self._noisy)

    def _score(self, denoised: np.ndarray, denoise: Callable[[np.ndarray], np.ndarray]) -> float:
        noise = np.square(self._draws).mean()
        followed = np.mean(self._draws * (denoise(NUDGE * self._draws) - denoised)) / NUDGE
        error = np.square(denoised - self._noisy).mean() - noise + 2 * followed
        # The estimate can be negative, so below a floor it is bent to stay positive.
        floor = max(noise / 100, 1e-10)
        return -10 * math.log10(error if error > floor else floor**2 / (2 * floor - error))


def with_noise_like(noises: Sequence[OwnNoise], crops: np.ndarray) -> Examples:
    """Adds noise to each clean crop, like that measured in one of the training images."""
    noises, clean = [noises[index % len(noises)] for index in range(len(crops))], to_unit(crops)
    sigmas = np.array([noise.sigma for noise in noises], np.float32)
    return Examples((clean + _draws_like(noises, clean)).clip(0, 1), crops, sigmas)


def _draws_like(noises: Sequence[OwnNoise], images: np.ndarray) -> np.ndarray:
    draws = np.random.default_rng(0).standard_normal(images.shape, np.float32)
    is_grey = are_grey(images)
    lines = np.array([noise.lines for noise in noises], np.float32)
    deviations = np.sqrt(variance(images, lines))
    return np.where(is_grey, (deviations * draws)[..., :1], deviations * draws)


def examples(crops: np.ndarray, noise: Noise) -> Examples:
    """Makes examples from six-channel pairs, or from clean crops, which get the run's noise."""
    if crops.shape[-1] == 6:
        sigmas = [estimate_sigma(crop[..., :3]) for crop in crops]
        return Examples(to_unit(crops[..., :3]), crops[..., 3:], np.array(sigmas, np.float32))
    if not (noise.varied or noise.grey or noise.camera):
        noisy = to_unit(add_noise(crops, noise.sigma, clipped=noise.clipped))
        return Examples(noisy, crops, np.full(len(crops), noise.sigma, np.float32))
    # A run that trains on any camera noise is validated on camera noise alone.
    noise = dataclasses.replace(noise, mixup=0.0, camera=float(noise.camera > 0))
    repeated = np.concatenate([crops] * math.ceil(MIN_DRAWS / len(crops)))
    pairs = jax.jit(corrupt, static_argnums=1)(repeated, noise, jax.random.key(0))
    noisy, clean, sigma = map(np.array, pairs[:3])
    has_noise = (noisy != clean).any((1, 2, 3))
    kept = has_noise | ~has_noise.any()
    return Examples(noisy[kept], from_unit(clean[kept], crops.dtype), sigma[kept])
