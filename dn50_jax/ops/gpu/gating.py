"""A depthwise convolution, fused with the gate after it and with whatever reads the gate.

The wide map holds the gate's channels and then the signal's. With no activation there is no gate.
"""

import functools

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array
from triton.language import constexpr, tensor

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.gpu.launch import Shared, launch, unused
from dn50_jax.ops.gpu.linear import Affine, layer_gradient, multiply
from dn50_jax.ops.gpu.tiles import (
    activate,
    count_tiles,
    covering,
    filtered,
    image,
    load_row,
    load_tile,
    pixel_tile,
    split_program,
    step_for,
    store_column_sums,
    store_tile,
)
from dn50_jax.ops.gpu.widening import TILE_VALUES, Widening, widening_gradients

PIXELS = 64


@triton.jit
def gate(
    wide: tensor, taps: tensor, patch: tl.tuple, columns: tensor, HIDDEN: constexpr,
    ACTIVATION: constexpr,
) -> tuple:  # fmt: skip
    """The gated features, and their derivatives by the gate and by the signal."""
    if ACTIVATION is None:
        gated, by_gate, by_signal = filtered(wide, taps, patch, columns, HIDDEN), 1.0, 0.0
    else:
        by_signal, slope = activate(filtered(wide, taps, patch, columns, 2 * HIDDEN), ACTIVATION)
        # Past the last channel the signal is masked to zero, and so then is the product.
        signal = filtered(wide, taps, patch, HIDDEN + columns, 2 * HIDDEN)
        gated, by_gate = by_signal * signal, slope * signal
    return gated, by_gate, by_signal


@triton.jit
def contract_kernel(
    wide: tensor, residual: tensor, matrix: tensor, bias: tensor, taps: tensor, height: tensor,
    width: tensor, result: tensor, HIDDEN: constexpr, OUTPUTS: constexpr, ACTIVATION: constexpr,
    HAS_RESIDUAL: constexpr, IS_PER_IMAGE: constexpr, PIXELS: constexpr, STEP: constexpr,
    BLOCK: constexpr,
) -> None:  # fmt: skip
    tile, block = split_program((OUTPUTS + BLOCK - 1) // BLOCK)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    outputs = block * BLOCK + tl.arange(0, BLOCK)
    if IS_PER_IMAGE:
        matrix += image() * HIDDEN * OUTPUTS
    total = tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, HIDDEN, STEP):
        columns = start + tl.arange(0, STEP)
        gated, _, _ = gate(wide, taps, patch, columns, HIDDEN, ACTIVATION)
        weights = load_tile(matrix, columns, columns < HIDDEN, outputs, OUTPUTS)
        total = tl.dot(gated.to(weights.dtype), weights, total)
    total += load_row(bias, 0, outputs, OUTPUTS)
    if HAS_RESIDUAL:
        total += load_tile(residual, rows, has_row, outputs, OUTPUTS)
    store_tile(result, rows, has_row, outputs, OUTPUTS, total)


@triton.jit
def pool_kernel(
    wide: tensor, taps: tensor, height: tensor, width: tensor, result: tensor, sums: tensor,
    HIDDEN: constexpr, ACTIVATION: constexpr, PIXELS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    BLOCKS: constexpr = (HIDDEN + BLOCK - 1) // BLOCK
    tile, block = split_program(BLOCKS)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    columns = block * BLOCK + tl.arange(0, BLOCK)
    gated, _, _ = gate(wide, taps, patch, columns, HIDDEN, ACTIVATION)
    store_tile(result, rows, has_row, columns, HIDDEN, gated)
    own_sum = image() * (tl.num_programs(0) // BLOCKS) + tile
    store_column_sums(sums, own_sum, columns, HIDDEN, tl.where(has_row[:, None], gated, 0.0))


@triton.jit
def gate_gradient_kernel(
    wide: tensor, cotangent: tensor, transposed: tensor, taps: tensor, height: tensor,
    width: tensor, d_filtered: tensor, result: tensor, HIDDEN: constexpr, OUTPUTS: constexpr,
    ACTIVATION: constexpr, IS_PER_IMAGE: constexpr, PIXELS: constexpr, STEP: constexpr,
    BLOCK: constexpr,
) -> None:  # fmt: skip
    tile, block = split_program((HIDDEN + BLOCK - 1) // BLOCK)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    columns = block * BLOCK + tl.arange(0, BLOCK)
    gated, by_gate, by_signal = gate(wide, taps, patch, columns, HIDDEN, ACTIVATION)
    if OUTPUTS is None:
        d_gated = load_tile(cotangent, rows, has_row, columns, HIDDEN)
    else:
        store_tile(result, rows, has_row, columns, HIDDEN, gated)
        if IS_PER_IMAGE:
            transposed += image() * OUTPUTS * HIDDEN
        d_gated = tl.zeros((PIXELS, BLOCK), tl.float32)
        for start in range(0, OUTPUTS, STEP):
            outputs = start + tl.arange(0, STEP)
            weights = load_tile(transposed, outputs, outputs < OUTPUTS, columns, HIDDEN)
            d_gated = tl.dot(
                load_tile(cotangent, rows, has_row, outputs, OUTPUTS), weights, d_gated
            )
    if ACTIVATION is None:
        store_tile(d_filtered, rows, has_row, columns, HIDDEN, d_gated)
    else:
        # A row of the wide map is two rows of a matrix that is half as wide.
        store_tile(d_filtered, 2 * rows, has_row, columns, HIDDEN, d_gated * by_gate)
        store_tile(d_filtered, 2 * rows + 1, has_row, columns, HIDDEN, d_gated * by_signal)


def contract(
    wide: Features, taps: Array, activation: str | None, layer: Affine, residual: Features | None
) -> Features:
    """residual + layer(gate(depthwise(wide)))."""
    (_, height, width, _), (hidden, outputs) = wide.shape, layer.matrix.shape[-2:]
    # Each block of outputs repeats the depthwise convolution, so blocks are as wide as can be.
    block = covering(outputs, 512)
    pixels, step = covering(2 * TILE_VALUES // block, PIXELS), step_for(hidden, 64)
    return launch(
        contract_kernel,
        (
            wide,
            unused() if residual is None else residual,
            layer.operand(wide.dtype),
            Shared(layer.bias),
            Shared(taps),
        ),
        (height, width),
        [((height, width, outputs), wide.dtype)],
        count_tiles(height, width, pixels) * triton.cdiv(outputs, block),
        HIDDEN=hidden,
        OUTPUTS=outputs,
        ACTIVATION=activation,
        HAS_RESIDUAL=residual is not None,
        IS_PER_IMAGE=layer.is_per_image,
        PIXELS=pixels,
        STEP=step,
        BLOCK=block,
        num_warps=8 if step == 64 or block > 128 else 4,
        # Pipelined loads would bypass the L1 cache, which serves eight of the nine taps.
        num_stages=1,
    )[0]


def _gate_gradient(
    wide: Features, taps: Array, activation: str | None, cotangent: Features, layer: Affine | None
) -> list[Features]:
    """The gradient at the depthwise convolution's result and, given a layer, that layer's input."""
    (_, height, width, _), hidden = wide.shape, wide.shape[-1] // (2 if activation else 1)
    block, outputs = step_for(hidden, 32), cotangent.shape[-1]
    transposed = layer and Affine(layer.matrix.mT, layer.bias).operand(wide.dtype)
    return launch(
        gate_gradient_kernel,
        (wide, cotangent, unused() if transposed is None else transposed, Shared(taps)),
        (height, width),
        [(wide.shape[1:], wide.dtype), ((height, width, hidden) if layer else (1,), wide.dtype)],
        count_tiles(height, width, PIXELS) * triton.cdiv(hidden, block),
        HIDDEN=hidden,
        OUTPUTS=outputs if layer else None,
        ACTIVATION=activation,
        IS_PER_IMAGE=layer is not None and layer.is_per_image,
        PIXELS=PIXELS,
        STEP=step_for(outputs, 64),
        BLOCK=block,
        num_stages=1,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def add_contraction(
    activation: str | None, x: Features, layers: Widening, contraction: Affine
) -> Features:
    """x + contraction(gate(layers(x)))."""
    return contract(multiply(x, layers.pointwise), layers.taps, activation, contraction, x)


def _add_contraction_backward(activation: str | None, saved: tuple, cotangent: Features) -> tuple:
    x, layers, contraction = saved
    wide = multiply(x, layers.pointwise)
    d_filtered, gated = _gate_gradient(wide, layers.taps, activation, cotangent, contraction)
    d_x, d_layers = widening_gradients(x, layers, wide, d_filtered, bypass=cotangent)
    return d_x, d_layers, layer_gradient(gated, cotangent, contraction)


add_contraction.defvjp(
    lambda activation, *operands: (add_contraction(activation, *operands), operands),
    _add_contraction_backward,
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gate_and_sum(activation: str, x: Features, layers: Widening) -> tuple[Features, Array]:
    """gate(layers(x)), and its sum over each image."""
    (_, height, width, _), hidden = x.shape, len(layers.pointwise.bias) // 2
    block, tiles = step_for(hidden, 32), count_tiles(height, width, PIXELS)
    gated, sums = launch(
        pool_kernel,
        (multiply(x, layers.pointwise), Shared(layers.taps)),
        (height, width),
        [((height, width, hidden), x.dtype), ((tiles, 1, hidden), jnp.float32)],
        tiles * triton.cdiv(hidden, block),
        HIDDEN=hidden,
        ACTIVATION=activation,
        PIXELS=PIXELS,
        BLOCK=block,
    )
    return gated, sums.sum(1, keepdims=True)


def _gate_and_sum_backward(activation: str, saved: tuple, cotangents: tuple) -> tuple:
    (x, layers), (d_gated, d_sum) = saved, cotangents
    wide, cotangent = multiply(x, layers.pointwise), (d_gated + d_sum).astype(x.dtype)
    d_filtered, _ = _gate_gradient(wide, layers.taps, activation, cotangent, None)
    return widening_gradients(x, layers, wide, d_filtered, bypass=None)


gate_and_sum.defvjp(
    lambda activation, *operands: (gate_and_sum(activation, *operands), operands),
    _gate_and_sum_backward,
)
