"""The halves of Swin's block, a chunk of windows or of rows at a time, to stay in cache."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops import swin, windows
from dn50_jax.ops.arrays import Activation, Features, Norm, Weights
from dn50_jax.ops.convolution import linear
from dn50_jax.ops.cpu.stored import keeping_products, stored
from dn50_jax.ops.cpu.strips import divisor_near
from dn50_jax.ops.float32 import normalize
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.swin import Attention, Bias, Labels
from dn50_jax.ops.windows import Windows

# How many values the largest array of a chunk may hold. Training allows twice as many: its
# backward pass must compute every chunk again, which it is spared if there is only one.
CHUNK_VALUES = 3 * 2**20


def in_chunks(mode: Mode, body: Callable[..., Array], rows: tuple[Any, ...], widest: int) -> Array:
    """Calls `body` on chunks of the arrays' first axis. It makes `widest` values for each row."""
    total = len(rows[0])
    values = 2 * CHUNK_VALUES if mode.training else CHUNK_VALUES
    size = divisor_near(max(1, values // widest), total)
    if size == total:
        return keeping_products(body)(*rows)
    chunks = jax.tree.map(lambda array: array.reshape(-1, size, *array.shape[1:]), rows)
    results = jax.lax.map(jax.checkpoint(lambda chunk: body(*chunk), prevent_cse=False), chunks)
    return results.reshape(total, *results.shape[2:])


def perceptron(
    mode: Mode, x: Features, norm: Norm, first: Weights, second: Weights, activation: Activation
) -> Features:
    def transform(rows: Array) -> Array:
        # XLA would otherwise fuse the norm into the product, and slow it down.
        hidden = linear(mode, stored(normalize(rows, norm)), first)
        return linear(mode, activation(hidden), second)

    rows, widest = x.reshape(-1, *x.shape[2:]), x.shape[2] * first.kernel.shape[-1]
    return in_chunks(mode, transform, (rows,), widest).reshape(x.shape)


def attend(
    mode: Mode,
    queries: Windows,
    keys: Windows,
    values: Windows,
    bias: Bias,
    labels: Labels | None = None,
    penalty: float = windows.MASK_PENALTY,
) -> Windows:
    body = functools.partial(_attend_chunk, mode, bias, penalty)
    return in_chunks(mode, body, (queries, keys, values, labels), bias.size)


def window_attention(
    mode: Mode, x: Features, attention: Attention, shift: Array, window: int, penalty: float
) -> Features:
    batch, height, width, channels = x.shape

    def transform(tokens: Windows, labels: Labels) -> Windows:
        queries, keys, values = jnp.split(linear(mode, tokens, attention.qkv), 3, axis=-1)
        attended = _attend_chunk(mode, attention.bias, penalty, queries, keys, values, labels)
        return linear(mode, attended, attention.projection)

    # Only the pixels' numbers are rolled and cut, so that the features are copied once each way.
    pixel_of_token = windows.shift_pixels(height, width, window, shift)
    numbers = jnp.arange(height * width).reshape(1, height, width, 1)
    token_of_pixel = jnp.roll(windows.reassemble(numbers, window, height, width), shift, (1, 2))
    there, back = stored((pixel_of_token.ravel(), token_of_pixel.ravel()))
    tokens = _permuted(x, there, back).reshape(-1, window**2, channels)
    labels = jnp.tile(windows.shift_labels(height, width, window, shift), (batch, 1))
    widest = attention.bias.size + 3 * tokens[0].size
    attended = in_chunks(mode, transform, (tokens, labels), widest)
    return _permuted(attended.reshape(batch, height, width, -1), back, there)


@jax.custom_vjp
def _permuted(x: Features, order: Array, inverse: Array) -> Features:
    """Reorders each image's pixels. The gradient does too, where JAX's would be a slow scatter."""
    pixels = x.reshape(len(x), len(order), -1).at[:, order]
    return pixels.get(mode="promise_in_bounds", wrap_negative_indices=False).reshape(x.shape)


_permuted.defvjp(
    lambda x, order, inverse: (_permuted(x, order, inverse), (inverse, order)),
    lambda orders, cotangent: (_permuted(cotangent, *orders), None, None),
)


def _attend_chunk(
    mode: Mode,
    bias: Bias,
    penalty: float,
    queries: Windows,
    keys: Windows,
    values: Windows,
    labels: Labels | None,
) -> Windows:
    q, k, v = (x.reshape(*x.shape[:2], len(bias), -1) for x in (queries, keys, values))
    products = mode.einsum("wqhc,wkhc->whqk", q * q.shape[-1] ** -0.5, k)
    logits = _add_to_each(products + swin.mask(stored(labels), penalty), bias)
    # The softmax's division waits until after the product, where there is less to divide.
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    attended = mode.einsum("whqk,wkhc->whqc", weights, v) / weights.sum(-1, keepdims=True)
    return attended.swapaxes(1, 2).reshape(queries.shape)


@jax.custom_vjp
def _add_to_each(logits: Array, bias: Array) -> Array:
    """The bias's gradient is a product with ones, which is twenty times as fast as XLA's sum."""
    return logits + bias


_add_to_each.defvjp(
    lambda logits, bias: (logits + bias, None),
    lambda _, cotangent: (
        cotangent,
        jnp.tensordot(jnp.ones(len(cotangent), cotangent.dtype), cotangent, 1),
    ),
)
