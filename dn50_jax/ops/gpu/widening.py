"""How the halves of most blocks begin: a norm, a 1×1 convolution, and perhaps a depthwise one.

The forward pass is `multiply`, and the depthwise convolution is left to whichever kernel reads its
result. The backward pass of all three is the one kernel here.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float
from triton.language import constexpr, tensor

from dn50_jax.ops.arrays import Features, Norm, Weights
from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.linear import Affine, affine, matrix_gradient, multiply
from dn50_jax.ops.gpu.tiles import (
    count_tiles,
    covering,
    image,
    load_row,
    load_tile,
    mean_and_scale,
    neighbors,
    pixel_tile,
    store_column_sums,
    store_tile,
)

# The backward kernel holds whole rows of its result in registers, which limits their length.
MAX_CHANNELS = 1024
# The values in that result's tile: 32 registers for each thread of eight warps.
TILE_VALUES = 8192


class Widening(NamedTuple):
    pointwise: Affine
    # The nine taps of the depthwise convolution, and then its bias.
    taps: Float[Array, "10 wide"] | None = None


def widening(norm: Norm, pointwise: Weights, depthwise: Weights | None = None) -> Widening:
    layer = affine(pointwise, norm)
    if depthwise is None:
        return Widening(layer)
    bias = jnp.zeros_like(layer.bias) if depthwise.bias is None else depthwise.bias
    return Widening(layer, jnp.vstack([depthwise.kernel.reshape(9, -1), bias]))


def can_fold(norm: Norm) -> bool:
    """A norm that differs from image to image would need weights for each."""
    is_shared = all(parameter.ndim == 1 for parameter in jax.tree.leaves(norm))
    return is_shared and len(norm.gain) <= MAX_CHANNELS


@triton.jit
def widening_gradient_kernel(
    x: tensor, cotangent: tensor, bypass: tensor, transposed: tensor, bias: tensor, taps: tensor,
    height: tensor, width: tensor, d_x: tensor, d_product: tensor, sums: tensor,
    CHANNELS: constexpr, WIDE: constexpr, EPS: constexpr, HAS_TAPS: constexpr,
    HAS_BYPASS: constexpr, PIXELS: constexpr, STEP: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    rows, has_row, patch = pixel_tile(tl.program_id(0), height, width, PIXELS)
    channels = tl.arange(0, BLOCK)
    inputs = load_tile(x, rows, has_row, channels, CHANNELS)
    values = inputs.to(tl.float32)
    mean, scale = mean_and_scale(tl.sum(values, 1), tl.sum(values * values, 1), CHANNELS, EPS)
    # This program's share of the gradients of the pointwise bias, the taps and their bias.
    first_sum = (image() * tl.num_programs(0) + tl.program_id(0)) * (11 if HAS_TAPS else 1)

    total = tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, WIDE, STEP):
        columns = start + tl.arange(0, STEP)
        weights = load_tile(transposed, columns, columns < WIDE, channels, CHANNELS)
        if HAS_TAPS:
            # What the taps read. The tensor cores are idle, so computing it beats reading it.
            own = tl.dot(inputs, tl.trans(weights)) * scale + load_row(bias, 0, columns, WIDE)
            own = tl.where(has_row[:, None], own, 0.0)
            d_wide = tl.zeros((PIXELS, STEP), tl.float32)
            for row in range(3):
                for column in tl.static_range(3):
                    # The pixels that read these through a tap lie the opposite way.
                    tap = 3 * row + column
                    readers = neighbors(cotangent, patch, 1 - row, 1 - column, columns, WIDE)
                    d_wide += readers * load_row(taps, tap, columns, WIDE)
                    store_column_sums(sums, first_sum + 1 + tap, columns, WIDE, readers * own)
            d_filtered = load_tile(cotangent, rows, has_row, columns, WIDE).to(tl.float32)
            store_column_sums(sums, first_sum + 10, columns, WIDE, d_filtered)
            d_wide = tl.where(has_row[:, None], d_wide, 0.0)
        else:
            d_wide = load_tile(cotangent, rows, has_row, columns, WIDE).to(tl.float32)
        store_column_sums(sums, first_sum, columns, WIDE, d_wide)
        scaled = (d_wide * scale).to(x.dtype.element_ty)
        store_tile(d_product, rows, has_row, columns, WIDE, scaled)
        total = tl.dot(scaled, weights, total)

    # The deviation depends on x too. Reading x again frees its registers during the loop.
    values = load_tile(x, rows, has_row, channels, CHANNELS).to(tl.float32)
    total -= (values - mean) * scale * scale * (tl.sum(values * total, 1)[:, None] / CHANNELS)
    if HAS_BYPASS:
        total += load_tile(bypass, rows, has_row, channels, CHANNELS)
    store_tile(d_x, rows, has_row, channels, CHANNELS, total)


def widening_gradients(
    x: Features, layers: Widening, cotangent: Features, bypass: Features | None
) -> tuple[Features, Widening]:
    """Those of x and of the layers. `bypass`, a residual's gradient, is added to the first."""
    (_, height, width, channels), (layer, taps) = x.shape, layers
    block, outputs, has_taps = covering(channels), len(layer.bias), taps is not None
    pixels = covering(TILE_VALUES // block, 128)
    tiles = count_tiles(height, width, pixels)
    d_x, d_product, sums = launch(
        widening_gradient_kernel,
        (
            x,
            cotangent,
            bypass,
            Shared(layer.matrix.T.astype(x.dtype)),
            Shared(layer.bias),
            Shared(taps),
        ),
        (height, width),
        [
            (x.shape[1:], x.dtype),
            (cotangent.shape[1:], x.dtype),
            # Rounded once each, like the gradients that they add up. Their total is in float32.
            ((tiles, 11 if has_taps else 1, outputs), x.dtype),
        ],
        tiles,
        CHANNELS=channels,
        WIDE=outputs,
        EPS=layer.eps,
        HAS_TAPS=has_taps,
        HAS_BYPASS=bypass is not None,
        PIXELS=pixels,
        STEP=covering(outputs, 64 if block <= 256 else 32),
        BLOCK=block,
        num_warps=8,
        num_stages=1,
    )
    sums = sums.sum((0, 1), jnp.float32)
    d_layer = Affine(matrix_gradient(x, d_product, layer), sums[0], layer.eps)
    return d_x, Widening(d_layer, sums[1:] if has_taps else None)


@jax.custom_vjp
def widen(x: Features, layer: Affine) -> tuple[Features, Features]:
    """layer(x), and x itself. A residual that uses that x has its gradient added in the kernel."""
    return multiply(x, layer), x


def _widen_backward(saved: tuple, cotangents: tuple) -> tuple:
    x, layer = saved
    d_x, d_layers = widening_gradients(x, Widening(layer), *cotangents)
    return d_x, d_layers.pointwise


widen.defvjp(lambda *operands: (widen(*operands), operands), _widen_backward)
