"""The one attention within windows, which six networks share."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.layers import windows
from dn50_jax.layers.base import Features, Layer, Mode, check_heads
from dn50_jax.layers.linear import Linear
from dn50_jax.layers.parameters import Initializer, Normal, parameter
from dn50_jax.layers.resample import pad_to_multiple
from dn50_jax.layers.strips import in_chunks
from dn50_jax.layers.windows import Windows

TRANSFORMER_INIT = Normal(0.02)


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


def attend_in_windows(
    queries: Windows,
    keys: Windows,
    values: Windows,
    bias: Array,
    mode: Mode,
    mask: Array | float = 0,
) -> Windows:
    """`bias` is (heads, queries, keys), and so gives the number of heads."""
    heads = len(bias)
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (queries, keys, values))
    logits = mode.einsum("wqhc,wkhc->whqk", q * q.shape[-1] ** -0.5, k) + mask
    logits = _add_to_each(logits, bias) if mode.on_cpu else logits + bias
    # The softmax's division waits until after the product, where there is less to divide.
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    attended = mode.einsum("whqk,wkhc->whqc", weights, v) / weights.sum(-1, keepdims=True)
    return attended.swapaxes(1, 2).reshape(queries.shape)


class WindowAttention(Layer):
    """Swin's attention. The shift is a traced value, so that one compiled block serves all."""

    torch_names = {"table": "relative_position_bias_table"}
    mask_penalty = windows.MASK_PENALTY

    def __init__(self, width: int, heads: int, window: int, init: Initializer | None) -> None:
        check_heads(width, heads)
        self.qkv, self.proj = Linear(width, 3 * width, init=init), Linear(width, width, init=init)
        self.table = parameter(((2 * window - 1) ** 2, heads), TRANSFORMER_INIT)
        self.window = window

    @jax.named_scope("window_attention")
    def __call__(self, x: Features, shift: Array) -> Features:
        """`shift` is 0 or half a window. Zeros pad x to whole windows, and take part."""
        window, padded = self.window, pad_to_multiple(x, self.window, "constant")
        batch, height, width, _ = padded.shape

        def either_way(move: Callable[..., Array], given: Array) -> Array:
            """Two fixed rolls are several times faster than one by a traced distance."""
            shifted, plain = (functools.partial(move, by=by) for by in (window // 2, 0))
            return jax.lax.cond(shift > 0, shifted, plain, given)

        def cut(image: Features, by: int) -> Windows:
            return windows.partition(jnp.roll(image, -by, (1, 2)), window)

        def join(parts: Windows, by: int) -> Features:
            return jnp.roll(windows.reassemble(parts, window, height, width), by, (1, 2))

        tokens = either_way(cut, padded)
        labels = jnp.tile(windows.region_labels(height, width, window, shift), (batch, 1))
        bias = self.table[...].T[:, windows.relative_index(window)]

        def attend(tokens: Windows, labels: Array) -> Windows:
            are_neighbours = labels[:, None, :, None] == labels[:, None, None, :]
            mask = jnp.where(are_neighbours, 0, self.mask_penalty)
            queries, keys, values = jnp.split(self.qkv(tokens), 3, axis=-1)
            return self.proj(attend_in_windows(queries, keys, values, bias, self.mode, mask))

        attended = in_chunks(attend, (tokens, labels), bias.size + 3 * tokens[0].size, self.mode)
        return either_way(join, attended)[:, : x.shape[1], : x.shape[2]]


class IndexedWindowAttention(WindowAttention):
    """For the networks whose PyTorch classes store the table's index in every block."""

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {"relative_position_index": windows.relative_index(self.window)}
