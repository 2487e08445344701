"""Scores a run on the middles of held-out images, always with the same noise."""

import jax
import numpy as np
from jax.sharding import Mesh

from dn50_jax.layers.blueprint import Blueprint, Parameters
from dn50_jax.metrics import psnr
from dn50_jax.noise import add_noise
from dn50_jax.noise_level import estimate_sigma
from dn50_jax.pixels import from_unit, to_8_bits, to_unit
from dn50_jax.recipe import Noise
from dn50_jax.sharding import COPIED, SPLIT, fetch, on_each_device, own_places, split_batch

PICTURED_IMAGES = 4


class Validator:
    def __init__(self, crops: np.ndarray, noise: Noise, blueprint: Blueprint, mesh: Mesh) -> None:
        """`crops` are clean, or pairs of six channels."""
        self._clean, self._mesh = crops[..., -3:], mesh
        if crops.shape[-1] == 3:
            self._noisy = to_unit(add_noise(crops, noise.sigma, clipped=noise.clipped))
            self._sigma = np.full(len(crops), noise.sigma, np.float32)
        else:
            self._noisy = to_unit(crops[..., :3])
            self._sigma = np.array([estimate_sigma(crop[..., :3]) for crop in crops], np.float32)

        def denoise(parameters: Parameters, given: tuple[jax.Array, jax.Array]) -> jax.Array:
            return blueprint.bind(parameters)(*given)

        self._denoise = jax.jit(on_each_device(denoise, mesh, (COPIED, SPLIT), SPLIT))

    def __call__(self, parameters: Parameters) -> tuple[float, np.ndarray]:
        """The mean PSNR, and a picture of some noisy, denoised and clean images."""
        count, mesh, outputs = len(self._clean), self._mesh, []
        # A device takes one image at a time. Those that fill the last round are not counted.
        for first in range(0, count, mesh.size):
            own = (first + np.array(own_places(mesh.size, mesh))) % count
            given = split_batch((self._noisy[own], self._sigma[own]), mesh)
            outputs.extend(fetch(self._denoise(parameters, given), mesh))
        denoised = from_unit(np.nan_to_num(outputs[:count]), self._clean.dtype)
        columns = from_unit(self._noisy.copy(), self._clean.dtype), denoised, self._clean
        picture = np.hstack([np.vstack(list(column[:PICTURED_IMAGES])) for column in columns])
        return float(np.mean(list(map(psnr, denoised, self._clean)))), to_8_bits(picture)
