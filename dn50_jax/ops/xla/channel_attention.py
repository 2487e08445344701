"""Attention between channels, folded so that the pixels meet only two matrix products."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Features, Weights
from dn50_jax.ops.float32 import biased
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.restormer import MIN_SQUARED_LENGTH, Temperature


class Correlation(NamedTuple):
    """All that attention needs of the queries and keys: sums over pixels, in float32."""

    gram: Float[Array, "batch queries keys"]
    query_energy: Float[Array, "batch queries"]
    key_energy: Float[Array, "batch keys"]


class HeadCorrelation(NamedTuple):
    """The same, without the products of one head's queries and another's keys."""

    gram: Float[Array, "batch heads queries keys"]
    query_energy: Float[Array, "batch heads queries"]
    key_energy: Float[Array, "batch heads keys"]


def channel_attention(
    mode: Mode,
    queries: Features,
    keys: Features,
    values: Features,
    temperature: Temperature,
    projection: Weights,
) -> Features:
    return attend(mode, correlate(mode, queries, keys), values, temperature, projection)


def correlate(mode: Mode, queries: Features, keys: Features) -> Correlation:
    queries, keys = (x.reshape(x.shape[0], -1, x.shape[-1]) for x in (queries, keys))
    gram = mode.einsum("bpq,bpk->bqk", queries, keys).astype(jnp.float32)
    return Correlation(gram, *(jnp.square(x).sum(1, jnp.float32) for x in (queries, keys)))


def attend(
    mode: Mode,
    correlation: Correlation,
    values: Features,
    temperature: Temperature,
    projection: Weights,
) -> Features:
    batch, channels, heads = values.shape[0], values.shape[-1], len(temperature)
    gram, *energies = correlation
    per_head = jnp.einsum("bhqhk->bhqk", gram.reshape(batch, heads, -1, heads, channels // heads))
    by_head = HeadCorrelation(per_head, *(energy.reshape(batch, heads, -1) for energy in energies))
    matrix = attention_matrix(by_head, temperature, projection)
    projected = mode.einsum("bpk,bko->bpo", values.reshape(batch, -1, channels), matrix)
    return biased(projected.reshape(*values.shape[:3], -1), projection.bias)


def attention_matrix(
    correlation: HeadCorrelation, temperature: Temperature, projection: Weights
) -> Float[Array, "batch channels outputs"]:
    """The attention and the projection's kernel become one small matrix for each image."""
    gram, *energies = correlation
    query_scale, key_scale = (jax.lax.rsqrt(jnp.maximum(e, MIN_SQUARED_LENGTH)) for e in energies)
    cosines = gram * query_scale[..., :, None] * key_scale[..., None, :]
    attention = jax.nn.softmax(cosines * temperature[:, None, None])
    by_head = projection.kernel.reshape(*gram.shape[1:3], -1)
    folded = jnp.einsum("bhqk,hqo->bhko", attention, by_head, precision="highest")
    return jax.lax.collapse(folded, 1, 3)
