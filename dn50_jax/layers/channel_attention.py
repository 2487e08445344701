"""Attention between channels, folded so that the pixels meet only two matrix products."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.layers.base import Features, Mode
from dn50_jax.layers.linear import Affine

# The square of the floor that PyTorch's `normalize` puts under a length.
MIN_SQUARED_LENGTH = 1e-24


class Correlation(NamedTuple):
    """All that attention needs of the queries and keys. Sums over pixels, so strips add up."""

    gram: Float[Array, "batch queries keys"]
    query_energy: Float[Array, "batch queries"]
    key_energy: Float[Array, "batch keys"]


def correlate(queries: Features, keys: Features, mode: Mode) -> Correlation:
    queries, keys = (x.reshape(x.shape[0], -1, x.shape[-1]) for x in (queries, keys))
    gram = mode.einsum("bpq,bpk->bqk", queries, keys)
    return Correlation(gram, jnp.square(queries).sum(1), jnp.square(keys).sum(1))


def attend(
    correlation: Correlation,
    values: Features,
    temperature: Float[Array, "heads"],
    projection: Affine,
) -> Features:
    """Softmax of each head's cosine similarities, applied to the values, then projected."""
    batch, channels, heads = values.shape[0], values.shape[-1], len(temperature)
    size = channels // heads
    gram, query_energy, key_energy = correlation
    query_scale, key_scale = (
        jax.lax.rsqrt(jnp.maximum(energy, MIN_SQUARED_LENGTH))
        for energy in (query_energy, key_energy)
    )
    cosines = gram * query_scale[:, :, None] * key_scale[:, None, :]
    per_head = jnp.einsum("bhqhk->bhqk", cosines.reshape(batch, heads, size, heads, size))
    attention = jax.nn.softmax(per_head * temperature[:, None, None])
    folded = jnp.einsum(
        "bhqk,hqo->bhko", attention, projection.weight[...].reshape(heads, size, -1)
    )
    projected = projection.mode.einsum(
        "bpk,bko->bpo", values.reshape(batch, -1, channels), folded.reshape(batch, channels, -1)
    )
    return projection.add_bias(projected.reshape(*values.shape[:3], -1))
