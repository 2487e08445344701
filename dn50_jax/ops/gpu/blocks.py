"""The halves of Restormer's, NAFNet's and Swin's blocks, put together from the kernels.

A form returns None for arguments that its kernels do not cover, and XLA's then runs.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops import swin, windows
from dn50_jax.ops.arrays import Activation, Expansion, Features, Norm, Weights
from dn50_jax.ops.gpu import attention as kernels
from dn50_jax.ops.gpu.correlation import correlate
from dn50_jax.ops.gpu.gating import gate_and_sum, gated_layers
from dn50_jax.ops.gpu.linear import NO_GATE, Affine, Gate, affine, project
from dn50_jax.ops.gpu.tiles import ACTIVATIONS, covering
from dn50_jax.ops.gpu.widening import can_fold, widen, widening
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.nafnet import ChannelMixer, Pooled
from dn50_jax.ops.remat import KEEP_SMALL, small
from dn50_jax.ops.restormer import Temperature
from dn50_jax.ops.swin import Attention, Bias, Labels, Survival
from dn50_jax.ops.windows import Windows
from dn50_jax.ops.xla.channel_attention import attention_matrix
from dn50_jax.ops.xla.products import aligned


def _half_block[Result](form: Callable[..., Result]) -> Callable[..., Result]:
    """Gives a form its input in the mode's precision, and has the backward pass run it again.

    That moves fewer bytes than storing the wide maps and the folded weights would.
    """

    @functools.wraps(form)
    def wrapped(mode: Mode, x: Features, *arguments: Any, **keywords: Any) -> Result:
        compute = functools.partial(form, mode, x.astype(mode.precision), *arguments, **keywords)
        return jax.checkpoint(compute, prevent_cse=False, policy=KEEP_SMALL)()

    return wrapped


@_half_block
def transposed_attention(
    mode: Mode, x: Features, expansion: Expansion, temperature: Temperature, projection: Weights
) -> Features | None:
    if not can_fold(expansion.norm):
        return None
    layers, first_value = widening(*expansion), 2 * x.shape[-1]
    to_queries_and_keys = jax.tree.map(lambda array: array[..., :first_value], layers)
    to_values = jax.tree.map(lambda array: array[..., first_value:], layers)
    correlation, x = correlate(len(temperature), x, to_queries_and_keys)
    matrix = attention_matrix(small(correlation), temperature, projection)
    return gated_layers(NO_GATE, True, x, to_values, Affine(matrix, affine(projection).bias))


@_half_block
def gated_feed_forward(
    mode: Mode, x: Features, expansion: Expansion, contraction: Weights, activation: Activation
) -> Features | None:
    if not (can_fold(expansion.norm) and activation in ACTIVATIONS):
        return None
    expansion, contraction = aligned(expansion, contraction)
    gate = Gate(activation, has_signal=True)
    return gated_layers(gate, True, x, widening(*expansion), affine(contraction))


@_half_block
def mix_pixels(
    mode: Mode, x: Features, expansion: Expansion, activation: Activation
) -> tuple[Features, Pooled] | None:
    if not (can_fold(expansion.norm) and activation in ACTIVATIONS):
        return None
    gated, total = gate_and_sum(Gate(activation, has_signal=True), x, widening(*expansion))
    return gated, total / (x.shape[1] * x.shape[2])


@_half_block
def mix_channels(
    mode: Mode,
    x: Features,
    gated: Features,
    attention: Pooled | Features,
    mixer: ChannelMixer,
    activation: Activation,
) -> Features | None:
    if not (can_fold(mixer.norm) and activation in ACTIVATIONS):
        return None
    # Attention that is pooled locally differs from pixel to pixel, and is applied by XLA.
    is_global = attention.shape[1:3] == (1, 1)
    scaled, gains = (gated, attention) if is_global else (gated * attention, None)
    x = project(scaled.astype(x.dtype), _times(mixer.projection, mixer.beta), gains, x)
    first, second = widening(mixer.norm, mixer.widening), _times(mixer.contraction, mixer.gamma)
    return gated_layers(Gate(activation, has_signal=True), True, x, first, second)


def _times(weights: Weights, gain: Array) -> Affine:
    return jax.tree.map(lambda array: array * gain, affine(weights))


@_half_block
def add_perceptron(
    mode: Mode,
    x: Features,
    norm: Norm,
    first: Weights,
    second: Weights,
    activation: Activation,
    survival: Survival,
) -> Features | None:
    if not (can_fold(norm) and activation in ACTIVATIONS):
        return None
    layers = widening(norm, first), affine(second)
    result = gated_layers(Gate(activation), survival is None, x, *layers)
    return result if survival is None else x + swin.dropped(result, survival)


@_half_block
def add_window_attention(
    mode: Mode,
    x: Features,
    norm: Norm,
    attention: Attention,
    shift: Array,
    window: int,
    penalty: float,
    survival: Survival,
) -> Features | None:
    if not (can_fold(norm) and _fits(x, attention.bias)):
        return None
    result = _attend_in_windows(x, norm, attention, shift, window, penalty, survival is None)
    return result if survival is None else x + swin.dropped(result, survival)


@_half_block
def window_attention(
    mode: Mode, x: Features, attention: Attention, shift: Array, window: int, penalty: float
) -> Features | None:
    if not _fits(x, attention.bias):
        return None
    return _attend_in_windows(x, None, attention, shift, window, penalty, False)


def attend(
    mode: Mode,
    queries: Windows,
    keys: Windows,
    values: Windows,
    bias: Bias,
    labels: Labels | None = None,
    penalty: float = windows.MASK_PENALTY,
) -> Windows | None:
    (count, tokens, channels), (heads, wanted, _) = keys.shape, bias.shape
    if not _fits(queries, bias) or wanted > tokens:
        return None
    size = channels // heads
    parts = jnp.pad(queries, ((0, 0), (0, tokens - wanted), (0, 0))), keys, values
    packed = jnp.stack(parts, 2).reshape(1, count * tokens, 3, heads, size).astype(mode.precision)
    pixels = jnp.arange(count * tokens).reshape(count, tokens)
    layout = kernels.Layout(pixels, jnp.zeros_like(pixels) if labels is None else labels)
    attended = kernels.attend(size**-0.5, penalty, _padded_heads(packed, size), bias, layout)
    return attended.reshape(count, tokens, heads, -1)[:, :wanted, :, :size].reshape(queries.shape)


def _fits(x: Array, bias: Bias) -> bool:
    heads, queries, _ = bias.shape
    return queries <= kernels.MAX_QUERIES and x.shape[-1] // heads <= kernels.MAX_HEAD_SIZE


def _padded_heads(array: Array, size: int) -> Array:
    """Pads each head along the last axis with zeros, as from SwinIR's 30 channels to 32."""
    by_head = array.reshape(*array.shape[:-1], -1, size)
    padded = jnp.pad(by_head, [(0, 0)] * array.ndim + [(0, covering(size) - size)])
    return padded.reshape(*array.shape[:-1], -1)


def _attend_in_windows(
    x: Features,
    norm: Norm | None,
    attention: Attention,
    shift: Array,
    window: int,
    penalty: float,
    adds_x: bool,
) -> Features:
    (batch, height, width, channels), heads = x.shape, len(attention.bias)
    size = channels // heads
    pixels = windows.shift_pixels(height, width, window, shift)
    layout = kernels.Layout(pixels, windows.shift_labels(height, width, window, shift))
    qkv = jax.tree.map(lambda array: _padded_heads(array, size), affine(attention.qkv, norm))
    projection = affine(attention.projection)
    projection = Affine(_padded_heads(projection.matrix.T, size).T, projection.bias)
    packed, x = widen(x, qkv) if norm else (project(x, qkv, None, None), x)
    packed = packed.reshape(batch, height * width, 3, heads, -1)
    attended = kernels.attend(size**-0.5, penalty, packed, attention.bias, layout)
    attended = attended.reshape(batch, height, width, -1)
    return project(attended, projection, None, x if adds_x else None)
