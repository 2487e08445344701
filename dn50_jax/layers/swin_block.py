"""Swin's transformer block, and what differs from block to block in a `Stack` of them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer, Mode
from dn50_jax.layers.linear import Linear
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import Initializer
from dn50_jax.layers.window_attention import IndexedWindowAttention, WindowAttention
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.swin import Survival, add_perceptron, dropped


class Variation(NamedTuple):
    """A block's window shift, and its stochastic depth: a factor per branch and image, or None."""

    shift: Array
    survival: Array | None = None

    def survival_of(self, branch: int) -> Survival:
        return None if self.survival is None else self.survival[branch]

    def drop(self, branch: int, update: Features) -> Features:
        return dropped(update, self.survival_of(branch))


def alternate_shifts(shift: int, depth: int) -> Variation:
    """A `Variation` with a row for each block of a `Stack`, in which every second block shifts."""
    return Variation(shift * (jnp.arange(depth) % 2))


def draw_variations(
    shift: int, drop_rates: Sequence[float] | np.ndarray, batch: int, key: Array | None, mode: Mode
) -> Variation:
    """Alternating shifts, with stochastic depth in training."""
    variation = alternate_shifts(shift, len(drop_rates))
    if key is None or not mode.training or not np.any(drop_rates):
        return variation
    keep = 1 - jnp.asarray(drop_rates)[:, None, None]
    return Variation(
        variation.shift, jax.random.bernoulli(key, keep, (len(drop_rates), 2, batch)) / keep
    )


def split_key(key: Array | None, count: int) -> list[Array | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))


class Mlp(Layer):
    """Adds a two-layer perceptron of `norm(x)` to x."""

    def __init__(self, width: int, hidden: int, init: Initializer | None) -> None:
        self.fc1, self.fc2 = Linear(width, hidden, init=init), Linear(hidden, width, init=init)

    @jax.named_scope("mlp")
    def __call__(self, x: Features, norm: LayerNorm, survival: Survival = None) -> Features:
        layers = norm.arrays, self.fc1.arrays, self.fc2.arrays
        return add_perceptron(self.mode, x, *layers, gelu, survival)


class SwinBlock(Layer):
    attention_type: type[WindowAttention] = IndexedWindowAttention
    mlp_type = Mlp

    def __init__(
        self, width: int, heads: int, window: int, expansion: float, init: Initializer | None = None
    ) -> None:
        self.norm1, self.attn = LayerNorm(width), self.attention_type(width, heads, window, init)
        self.norm2, self.mlp = LayerNorm(width), self.mlp_type(width, int(width * expansion), init)

    def __call__(self, x: Features, variation: Variation) -> Features:
        return self.mlp(self.mix(x, variation), self.norm2, variation.survival_of(1))

    def mix(self, x: Features, variation: Variation) -> Features:
        """The half of the block in which pixels exchange information."""
        return self.attn.add_to(x, self.norm1, variation.shift, variation.survival_of(0))
