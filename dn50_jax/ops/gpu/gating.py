"""What follows a widening layer: the depthwise convolution, the gate, and whatever reads it."""

import functools

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array
from triton.language import constexpr, tensor

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.linear import Affine, Gate, layer_gradient, multiply
from dn50_jax.ops.gpu.tiles import (
    activate,
    count_tiles,
    covering,
    filtered,
    image,
    load_row,
    load_tile,
    neighbors,
    pixel_tile,
    split_program,
    step_for,
    store_column_sums,
    store_tile,
)
from dn50_jax.ops.gpu.widening import TILE_VALUES, Widening, widening_gradients

PIXELS = 64


@triton.jit
def read_wide(
    wide: tensor, taps: tensor, patch: tl.tuple, columns: tensor, WIDE: constexpr,
    HAS_TAPS: constexpr,
) -> tensor:  # fmt: skip
    if HAS_TAPS:
        values = filtered(wide, taps, patch, columns, WIDE)
    else:
        values = neighbors(wide, patch, 0, 0, columns, WIDE)
    return values


@triton.jit
def apply_gate(
    wide: tensor, taps: tensor, patch: tl.tuple, columns: tensor, HIDDEN: constexpr,
    ACTIVATION: constexpr, HAS_SIGNAL: constexpr, HAS_TAPS: constexpr,
) -> tuple:  # fmt: skip
    """The gated features, and their derivatives by the gate and by the signal."""
    WIDE: constexpr = 2 * HIDDEN if HAS_SIGNAL else HIDDEN
    opened, slope = activate(read_wide(wide, taps, patch, columns, WIDE, HAS_TAPS), ACTIVATION)
    # Past the last channel the signal is masked to zero, and so then is the product.
    signal = read_wide(wide, taps, patch, HIDDEN + columns, WIDE, HAS_TAPS) if HAS_SIGNAL else 1.0
    return opened * signal, slope * signal, opened


@triton.jit
def contract_kernel(
    wide: tensor, residual: tensor, matrix: tensor, bias: tensor, taps: tensor, height: tensor,
    width: tensor, result: tensor, HIDDEN: constexpr, OUTPUTS: constexpr, ACTIVATION: constexpr,
    HAS_SIGNAL: constexpr, HAS_RESIDUAL: constexpr, IS_PER_IMAGE: constexpr, PIXELS: constexpr,
    STEP: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    tile, block = split_program((OUTPUTS + BLOCK - 1) // BLOCK)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    outputs = block * BLOCK + tl.arange(0, BLOCK)
    if IS_PER_IMAGE:
        matrix += image() * HIDDEN * OUTPUTS
    total = tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, HIDDEN, STEP):
        columns = start + tl.arange(0, STEP)
        gated, _, _ = apply_gate(wide, taps, patch, columns, HIDDEN, ACTIVATION, HAS_SIGNAL, True)
        weights = load_tile(matrix, columns, columns < HIDDEN, outputs, OUTPUTS)
        total = tl.dot(gated.to(weights.dtype), weights, total)
    total += load_row(bias, 0, outputs, OUTPUTS)
    if HAS_RESIDUAL:
        total += load_tile(residual, rows, has_row, outputs, OUTPUTS)
    store_tile(result, rows, has_row, outputs, OUTPUTS, total)


@triton.jit
def pool_kernel(
    wide: tensor, taps: tensor, height: tensor, width: tensor, result: tensor, sums: tensor,
    HIDDEN: constexpr, ACTIVATION: constexpr, HAS_SIGNAL: constexpr, PIXELS: constexpr,
    BLOCK: constexpr,
) -> None:  # fmt: skip
    BLOCKS: constexpr = (HIDDEN + BLOCK - 1) // BLOCK
    tile, block = split_program(BLOCKS)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    columns = block * BLOCK + tl.arange(0, BLOCK)
    gated, _, _ = apply_gate(wide, taps, patch, columns, HIDDEN, ACTIVATION, HAS_SIGNAL, True)
    store_tile(result, rows, has_row, columns, HIDDEN, gated)
    own_sum = image() * (tl.num_programs(0) // BLOCKS) + tile
    store_column_sums(sums, own_sum, columns, HIDDEN, tl.where(has_row[:, None], gated, 0.0))


@triton.jit
def gate_gradient_kernel(
    wide: tensor, cotangent: tensor, transposed: tensor, taps: tensor, height: tensor,
    width: tensor, d_filtered: tensor, result: tensor, HIDDEN: constexpr, OUTPUTS: constexpr,
    ACTIVATION: constexpr, HAS_SIGNAL: constexpr, HAS_TAPS: constexpr, IS_PER_IMAGE: constexpr,
    PIXELS: constexpr, STEP: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    tile, block = split_program((HIDDEN + BLOCK - 1) // BLOCK)
    rows, has_row, patch = pixel_tile(tile, height, width, PIXELS)
    columns = block * BLOCK + tl.arange(0, BLOCK)
    gated, by_gate, by_signal = apply_gate(
        wide, taps, patch, columns, HIDDEN, ACTIVATION, HAS_SIGNAL, HAS_TAPS
    )
    if OUTPUTS is None:
        d_gated = load_tile(cotangent, rows, has_row, columns, HIDDEN).to(tl.float32)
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
    if HAS_SIGNAL:
        # A row of the wide map is two rows of a matrix that is half as wide.
        store_tile(d_filtered, 2 * rows, has_row, columns, HIDDEN, d_gated * by_gate)
        store_tile(d_filtered, 2 * rows + 1, has_row, columns, HIDDEN, d_gated * by_signal)
    else:
        store_tile(d_filtered, rows, has_row, columns, HIDDEN, d_gated * by_gate)


def contract(
    wide: Features, taps: Array, gate: Gate, layer: Affine, residual: Features | None
) -> Features:
    """residual + layer(gate(depthwise(wide)))."""
    (_, height, width, _), (hidden, outputs) = wide.shape, layer.matrix.shape[-2:]
    # Each block of outputs repeats the depthwise convolution, so blocks are as wide as can be.
    block = covering(outputs, 512)
    pixels, step = covering(2 * TILE_VALUES // block, PIXELS), step_for(hidden, 64)
    return launch(
        contract_kernel,
        (wide, residual, layer.operand(wide.dtype), Shared(layer.bias), Shared(taps)),
        (height, width),
        [((height, width, outputs), wide.dtype)],
        count_tiles(height, width, pixels) * triton.cdiv(outputs, block),
        HIDDEN=hidden,
        OUTPUTS=outputs,
        HAS_RESIDUAL=residual is not None,
        IS_PER_IMAGE=layer.is_per_image,
        PIXELS=pixels,
        STEP=step,
        BLOCK=block,
        num_warps=8 if step == 64 or block > 128 else 4,
        # Pipelined loads would bypass the L1 cache, which serves eight of the nine taps.
        num_stages=1,
        **gate.constants,
    )[0]


def _gate_gradient(
    x: Features, layers: Widening, gate: Gate, cotangent: Features, contraction: Affine | None
) -> list[Features]:
    """The gradient at the gate's input. Given a contraction, also that layer's own input."""
    (_, height, width, _), wide, taps = x.shape, multiply(x, layers.pointwise), layers.taps
    hidden, outputs = gate.outputs(wide.shape[-1]), cotangent.shape[-1]
    block = step_for(hidden, 64 if taps is None else 32)
    return launch(
        gate_gradient_kernel,
        (
            wide,
            cotangent,
            contraction.transposed().operand(x.dtype) if contraction else None,
            Shared(taps),
        ),
        (height, width),
        [(wide.shape[1:], x.dtype), ((height, width, hidden) if contraction else (1,), x.dtype)],
        count_tiles(height, width, PIXELS) * triton.cdiv(hidden, block),
        HIDDEN=hidden,
        OUTPUTS=outputs if contraction else None,
        HAS_TAPS=taps is not None,
        IS_PER_IMAGE=bool(contraction and contraction.is_per_image),
        PIXELS=PIXELS,
        STEP=step_for(outputs, 64),
        BLOCK=block,
        **gate.constants,
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def gated_layers(
    gate: Gate, adds_x: bool, x: Features, layers: Widening, contraction: Affine
) -> Features:
    """contraction(gate(layers(x))), in two kernels."""
    residual = x if adds_x else None
    if layers.taps is None:
        return multiply(multiply(x, layers.pointwise, gate=gate), contraction, residual=residual)
    return contract(multiply(x, layers.pointwise), layers.taps, gate, contraction, residual)


def _gated_layers_backward(gate: Gate, adds_x: bool, saved: tuple, cotangent: Features) -> tuple:
    x, layers, contraction = saved
    d_filtered, gated = _gate_gradient(x, layers, gate, cotangent, contraction)
    d_x, d_layers = widening_gradients(x, layers, d_filtered, cotangent if adds_x else None)
    return d_x, d_layers, layer_gradient(gated, cotangent, contraction)


gated_layers.defvjp(
    lambda *arguments: (gated_layers(*arguments), arguments[2:]), _gated_layers_backward
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gate_and_sum(gate: Gate, x: Features, layers: Widening) -> tuple[Features, Array]:
    """gate(layers(x)), and its sum over each image. The layers have taps."""
    (_, height, width, _), hidden = x.shape, gate.outputs(len(layers.pointwise.bias))
    block, tiles = step_for(hidden, 32), count_tiles(height, width, PIXELS)
    gated, sums = launch(
        pool_kernel,
        (multiply(x, layers.pointwise), Shared(layers.taps)),
        (height, width),
        [((height, width, hidden), x.dtype), ((tiles, 1, hidden), jnp.float32)],
        tiles * triton.cdiv(hidden, block),
        HIDDEN=hidden,
        PIXELS=PIXELS,
        BLOCK=block,
        **gate.constants,
    )
    return gated, sums.sum(1, keepdims=True)


def _gate_and_sum_backward(gate: Gate, saved: tuple, cotangents: tuple) -> tuple:
    (x, layers), (d_gated, d_sum) = saved, cotangents
    d_filtered, _ = _gate_gradient(x, layers, gate, (d_gated + d_sum).astype(x.dtype), None)
    return widening_gradients(x, layers, d_filtered, bypass=None)


gate_and_sum.defvjp(
    lambda *arguments: (gate_and_sum(*arguments), arguments[1:]), _gate_and_sum_backward
)
