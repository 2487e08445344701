"""The loss that trains OptiMalDiff's diffusion module to predict noise added to the output."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.models.base import Images
from dn50_jax.models.optimaldiff import DIFFUSION_BETAS
from dn50_jax.training.corruption import Pairs


@dataclasses.dataclass
class DiffusionTerm:
    weight: float
    name: str = "diffusion"

    def draw(self, pairs: Pairs, key: Array) -> tuple[Array, Images]:
        """Draws each patch's β and its noise."""
        step_key, noise_key = jax.random.split(key)
        beta = jax.random.choice(step_key, DIFFUSION_BETAS, (len(pairs.noisy), 1, 1, 1))
        return beta, jax.random.normal(noise_key, pairs.noisy.shape)

    def __call__(self, network: Any, noisy: Images, output: Images, draws: Any) -> Array:
        beta, noise = draws
        diffused = jnp.sqrt(1 - beta) * output + jnp.sqrt(beta) * noise
        return jnp.square(network.predict_noise(diffused, noisy) - noise).mean()
