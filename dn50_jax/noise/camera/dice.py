"""The random settings of one patch."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

SETTINGS = 64


class Dice:
    """Takes its values from one random vector, which compiles far faster than a draw for each."""

    def __init__(self, key: Array) -> None:
        self._key, self._keys_dealt = key, 0
        self._draws, self._draws_dealt = jax.random.uniform(self.key(), (SETTINGS,)), 0

    def key(self) -> Array:
        self._keys_dealt += 1
        return jax.random.fold_in(self._key, self._keys_dealt)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(self.key(), shape)

    def uniform(self, low: float, high: float, count: int = 1) -> Array:
        first, self._draws_dealt = self._draws_dealt, self._draws_dealt + count
        draws = jax.lax.slice_in_dim(self._draws, first, self._draws_dealt)
        return low + (high - low) * draws.squeeze()

    def log_uniform(self, low: float, high: float, count: int = 1) -> Array:
        return jnp.exp(self.uniform(math.log(low), math.log(high), count))

    def chance(self, share: float) -> Array:
        return self.uniform(0, 1) < share

    def sometimes(self, share: float, value: Array, otherwise: Array | float) -> Array:
        return jnp.where(self.chance(share), value, otherwise)
