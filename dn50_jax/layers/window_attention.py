"""Attention within windows, which six networks share."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer, check_heads
from dn50_jax.layers.linear import Linear
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import Initializer, Normal, parameter
from dn50_jax.layers.resample import pad_to_multiple
from dn50_jax.ops import windows
from dn50_jax.ops.swin import Attention, Survival, add_window_attention, dropped, window_attention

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

    @property
    def arrays(self) -> Attention:
        bias = self.table[...].T[:, windows.relative_index(self.window)]
        return Attention(self.qkv.arrays, bias, self.proj.arrays)

    @jax.named_scope("window_attention")
    def __call__(self, x: Features, shift: Array) -> Features:
        """`shift` is 0 or half a window. x is padded to whole windows with unmasked zeros."""
        padded = pad_to_multiple(x, self.window, "constant")
        attended = window_attention(
            self.mode, padded, self.arrays, shift, self.window, self.mask_penalty
        )
        return attended[:, : x.shape[1], : x.shape[2]]

    @jax.named_scope("window_attention")
    def add_to(self, x: Features, norm: LayerNorm, shift: Array, survival: Survival) -> Features:
        """Adds the attention of `norm(x)` to x."""
        if any(side % self.window for side in x.shape[1:3]):
            # The padding has to come between the norm and the attention.
            return x + dropped(self(norm(x), shift), survival)
        return add_window_attention(
            self.mode, x, norm.arrays, self.arrays, shift, self.window, self.mask_penalty, survival
        )


class IndexedWindowAttention(WindowAttention):
    """Window attention whose PyTorch class stores the bias table's index in every block."""

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {"relative_position_index": windows.relative_index(self.window)}
