"""Attention within windows, which six networks share."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer, check_heads
from dn50_jax.layers.linear import Linear
from dn50_jax.layers.parameters import Initializer, Normal, parameter
from dn50_jax.layers.resample import pad_to_multiple
from dn50_jax.ops import windows
from dn50_jax.ops.swin import Attention, window_attention

TRANSFORMER_INIT = Normal(0.02)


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
        """`shift` is 0 or half a window. x is padded to whole windows with unmasked zeros."""
        bias = self.table[...].T[:, windows.relative_index(self.window)]
        attention = Attention(self.qkv.arrays, bias, self.proj.arrays)
        padded = pad_to_multiple(x, self.window, "constant")
        attended = window_attention(
            self.mode, padded, attention, shift, self.window, self.mask_penalty
        )
        return attended[:, : x.shape[1], : x.shape[2]]


class IndexedWindowAttention(WindowAttention):
    """Window attention whose PyTorch class stores the bias table's index in every block."""

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {"relative_position_index": windows.relative_index(self.window)}
