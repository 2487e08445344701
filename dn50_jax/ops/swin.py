"""The two halves of Swin's block (Liu et al., 2021): attention in windows, and a perceptron."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dn50_jax.ops import windows
from dn50_jax.ops.arrays import Activation, Features, Norm, Weights
from dn50_jax.ops.convolution import linear
from dn50_jax.ops.float32 import normalize, scaled
from dn50_jax.ops.forms import FusedOp, Op
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.windows import Windows

type Bias = Float[Array, "heads queries keys"]
type Labels = Int[Array, "windows tokens"]

# Stochastic depth: what a branch is multiplied by in each image. None keeps the branch as it is.
type Survival = Float[Array, "batch"] | None


class Attention(NamedTuple):
    qkv: Weights
    bias: Bias
    projection: Weights


def mask(labels: Labels | None, penalty: float) -> Array | float:
    """What is added to the logits: the penalty, between tokens whose labels differ."""
    if labels is None:
        return 0
    return jnp.where(labels[:, None, :, None] == labels[:, None, None, :], 0, penalty)


@FusedOp
def attend(
    mode: Mode,
    queries: Windows,
    keys: Windows,
    values: Windows,
    bias: Bias,
    labels: Labels | None = None,
    penalty: float = windows.MASK_PENALTY,
) -> Windows:
    """softmax(QKᵀ/√d + bias + mask)·V, for each window and head."""
    q, k, v = (x.reshape(*x.shape[:2], len(bias), -1) for x in (queries, keys, values))
    products = mode.einsum("wqhc,wkhc->whqk", q, k).astype(jnp.float32)
    attention = jax.nn.softmax(products * q.shape[-1] ** -0.5 + bias + mask(labels, penalty))
    return mode.einsum("whqk,wkhc->wqhc", attention, v).reshape(queries.shape)


@FusedOp
def window_attention(
    mode: Mode, x: Features, attention: Attention, shift: Array, window: int, penalty: float
) -> Features:
    """The sides are whole windows. `shift` is traced, and is 0 or half a window."""
    batch, height, width, _ = x.shape

    def rolled(image: Features, by: int) -> Features:
        return jnp.where(shift > 0, jnp.roll(image, by, (1, 2)), image)

    tokens = windows.partition(rolled(x, -(window // 2)), window)
    labels = jnp.tile(windows.shift_labels(height, width, window, shift), (batch, 1))
    queries, keys, values = jnp.split(linear(mode, tokens, attention.qkv), 3, axis=-1)
    attended = attend(mode, queries, keys, values, attention.bias, labels, penalty)
    projected = linear(mode, attended, attention.projection)
    return rolled(windows.reassemble(projected, window, height, width), window // 2)


@Op
def perceptron(
    mode: Mode, x: Array, norm: Norm, first: Weights, second: Weights, activation: Activation
) -> Array:
    return linear(mode, activation(linear(mode, normalize(x, norm), first)), second)


def dropped(branch: Features, survival: Survival) -> Features:
    return branch if survival is None else scaled(branch, survival[:, None, None, None])


@FusedOp
def add_window_attention(
    mode: Mode,
    x: Features,
    norm: Norm,
    attention: Attention,
    shift: Array,
    window: int,
    penalty: float,
    survival: Survival,
) -> Features:
    """The first half of the block, with its norm and its residual."""
    attended = window_attention(mode, normalize(x, norm), attention, shift, window, penalty)
    return x + dropped(attended, survival)


@FusedOp
def add_perceptron(
    mode: Mode,
    x: Features,
    norm: Norm,
    first: Weights,
    second: Weights,
    activation: Activation,
    survival: Survival,
) -> Features:
    """The second half of the block, with its residual."""
    return x + dropped(perceptron(mode, x, norm, first, second, activation), survival)
