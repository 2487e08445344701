"""The two halves of Restormer's block (Zamir et al., 2022, equations 1 and 2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Activation, Expansion, Features, Weights
from dn50_jax.ops.convolution import convolve, expand, linear
from dn50_jax.ops.float32 import in_float32
from dn50_jax.ops.forms import FusedOp, Op
from dn50_jax.ops.mode import Mode

type Temperature = Float[Array, "heads"]
# The square of the floor that PyTorch's `normalize` puts under a length.
MIN_SQUARED_LENGTH = 1e-24


@Op
def channel_attention(
    mode: Mode,
    queries: Features,
    keys: Features,
    values: Features,
    temperature: Temperature,
    projection: Weights,
) -> Features:
    """Softmax of each head's cosines between channels, applied to the values, then projected."""
    heads, width = len(temperature), values.shape[-1]
    q, k, v = (x.reshape(x.shape[0], -1, heads, width // heads) for x in (queries, keys, values))
    cosines = mode.einsum("bphq,bphk->bhqk", _unit_length(q), _unit_length(k))
    attention = jax.nn.softmax(cosines * temperature[:, None, None])
    attended = mode.einsum("bhqk,bphk->bphq", attention, v).reshape(values.shape)
    return linear(mode, attended, Weights(projection.kernel.reshape(width, -1), projection.bias))


@in_float32
def _unit_length(x: Float[Array, "batch pixels heads channels"]) -> Array:
    return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(1, keepdims=True), MIN_SQUARED_LENGTH))


@FusedOp
def transposed_attention(
    mode: Mode, x: Features, expansion: Expansion, temperature: Temperature, projection: Weights
) -> Features:
    queries, keys, values = expand(mode, x, expansion, parts=3)
    return x + channel_attention(mode, queries, keys, values, temperature, projection)


@FusedOp
def gated_feed_forward(
    mode: Mode, x: Features, expansion: Expansion, contraction: Weights, activation: Activation
) -> Features:
    gate, signal = expand(mode, x, expansion, parts=2)
    return x + convolve(mode, activation(gate) * signal, contraction)
