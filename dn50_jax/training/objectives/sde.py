"""Trains Refusion's network on single steps of its SDE."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax import recipe
from dn50_jax.models.base import Images
from dn50_jax.models.refusion import RefusionConfig
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.objectives.base import Context, Metrics, Objective


class Examples(NamedTuple):
    clean: Images
    draws: Images
    steps: Array


class SDE(Objective):
    def __init__(self, settings: recipe.SDE, config: RefusionConfig) -> None:
        self.settings, self.config, self.sigma_range = settings, config, (0, config.max_sigma)

    def examples(self, pairs: Pairs, key: Array) -> Examples:
        step_key, noise_key = jax.random.split(key)
        steps = jax.random.randint(step_key, (len(pairs.clean),), 1, self.config.steps + 1)
        return Examples(pairs.clean, jax.random.normal(noise_key, pairs.clean.shape), steps)

    def loss(self, network: Any, examples: Examples, context: Context) -> Metrics:
        clean, draws, steps = examples
        theta, remaining, level, variance, dt = self.config.schedule

        def now(table: np.ndarray) -> Array:
            """Each patch's entry in a table, which starts at step 1 as step 0 has no noise."""
            return jnp.asarray(table)[steps - 1, None, None, None]

        predicted = network.predict_noise(clean + now(level[1:]) * draws, steps.astype(jnp.float32))
        predicted = predicted.astype(jnp.float32)
        if self.settings.match == "noise":
            error, weight = predicted - draws, now(1 - remaining[1:])
            return {"loss": (weight * jnp.abs(error) + (1 - weight) * error**2).mean()}
        # Compares what the sampler would subtract for this prediction with what the ideal reverse
        # step subtracts.
        taken = now(variance[1:] * (1 + remaining[1:]) / 2 / level[1:]) * predicted
        kept = np.exp(-theta[1:] * dt) * (1 - remaining[:-1]) / (1 - remaining[1:])
        return {"loss": jnp.abs(taken - now((1 - kept) * level[1:]) * draws).mean()}
