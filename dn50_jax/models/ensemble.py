"""The weighted mean of several networks, which is called like a single one."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike

from dn50_jax.models.base import Images, Network


class WeightedMean(nnx.Module):
    def __init__(self, networks: Sequence[Network], weights: Sequence[float]) -> None:
        self.networks, self.weights = nnx.List(networks), tuple(weights)

    def set_mode(self, **changes: Any) -> Self:
        for network in self.networks:
            network.set_mode(**changes)
        return self

    def __call__(
        self, x: Images, sigma: ArrayLike | None = None, key: Array | None = None
    ) -> Images:
        outputs = jnp.stack([network(x, sigma, key) for network in self.networks])
        return jnp.average(outputs, axis=0, weights=jnp.array(self.weights)).astype(x.dtype)
