"""Scores a run on the middles of held-out images, always with the same noise."""

import jax
import numpy as np
from jax.sharding import Mesh

from dn50_jax.layers.blueprint import Blueprint, Parameters
from dn50_jax.metrics import psnr
from dn50_jax.noise import add_noise
from dn50_jax.pixels import from_unit, to_unit
from dn50_jax.recipe import Noise
from dn50_jax.sharding import COPIED, SPLIT, on_each_device

PICTURED_IMAGES = 4


class Validator:
    def __init__(self, clean: np.ndarray, noise: Noise, blueprint: Blueprint, mesh: Mesh) -> None:
        self._clean, self._devices = clean, mesh.size
        self._noisy = to_unit(add_noise(clean, noise.sigma, clipped=noise.clipped))

        def denoise(parameters: Parameters, noisy: jax.Array) -> jax.Array:
            return blueprint.bind(parameters)(noisy, noise.sigma)

        self._denoise = jax.jit(on_each_device(denoise, mesh, (COPIED, SPLIT), SPLIT))

    def __call__(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """The mean PSNR, and a picture of some noisy, denoised and clean images."""
        count = len(self._clean)
        rounds = np.arange(count + -count % self._devices).reshape(-1, self._devices) % count
        outputs = np.concatenate([self._denoise(parameters, self._noisy[i]) for i in rounds])[
            :count
        ]
        denoised = from_unit(np.nan_to_num(outputs), self._clean.dtype)
        columns = from_unit(self._noisy.copy(), self._clean.dtype), denoised, self._clean
        picture = np.concatenate(
            [np.concatenate(column[:PICTURED_IMAGES]) for column in columns], 1
        )
        return float(np.mean(list(map(psnr, denoised, self._clean)))), picture
