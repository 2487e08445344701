"""The sums over pixels that channel attention needs, without storing the queries and keys."""

import functools

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from triton.language import constexpr, tensor

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.gpu.gating import contract
from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.linear import NO_GATE, Affine, multiply
from dn50_jax.ops.gpu.tiles import (
    count_tiles,
    covering,
    filtered,
    image,
    pixel_tile,
    split_program,
    store_column_sums,
    store_tile,
)
from dn50_jax.ops.gpu.widening import Widening, widening_gradients
from dn50_jax.ops.xla.channel_attention import HeadCorrelation

# Two for each of an H100's multiprocessors. Each writes sums of its own, which XLA then adds up.
PROGRAMS = 264
# With fewer pixels than this, a program would write nearly as much as it reads.
MIN_PIXELS = 256


@triton.jit
def correlate_kernel(
    wide: tensor, taps: tensor, height: tensor, width: tensor, tiles: tensor, gram: tensor,
    energies: tensor, HEADS: constexpr, SIZE: constexpr, PIXELS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    BLOCKS: constexpr = (SIZE + BLOCK - 1) // BLOCK
    WIDE: constexpr = 2 * HEADS * SIZE
    share, job = split_program(HEADS * BLOCKS * BLOCKS)
    shares = tl.num_programs(0) // (HEADS * BLOCKS * BLOCKS)
    head, down, across = job // (BLOCKS * BLOCKS), job // BLOCKS % BLOCKS, job % BLOCKS
    queries, keys = down * BLOCK + tl.arange(0, BLOCK), across * BLOCK + tl.arange(0, BLOCK)

    # A tile that overhangs its head reads on into the next one. Those sums are not stored.
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    q_squares, k_squares = (
        tl.zeros((PIXELS, BLOCK), tl.float32),
        tl.zeros((PIXELS, BLOCK), tl.float32),
    )
    # Hoisting the taps out of the loop would take more registers than there are.
    for tile in tl.range(share, tiles, shares, disable_licm=True):
        _, has_row, patch = pixel_tile(tile, height, width, PIXELS)
        q = filtered(wide, taps, patch, head * SIZE + queries, WIDE)
        k = filtered(wide, taps, patch, (HEADS + head) * SIZE + keys, WIDE)
        q, k = tl.where(has_row[:, None], q, 0.0), tl.where(has_row[:, None], k, 0.0)
        q_squares, k_squares = q_squares + q * q, k_squares + k * k
        total = tl.dot(tl.trans(q.to(wide.dtype.element_ty)), k.to(wide.dtype.element_ty), total)

    own = (image() * shares + share) * HEADS + head
    store_tile(gram, own * SIZE + queries, queries < SIZE, keys, SIZE, total)
    if across == 0:
        store_column_sums(energies, 2 * own, queries, SIZE, q_squares)
    if down == 0:
        store_column_sums(energies, 2 * own + 1, keys, SIZE, k_squares)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def correlate(heads: int, x: Features, layers: Widening) -> tuple[HeadCorrelation, Features]:
    """`layers` make the queries and then the keys. x is passed on, as by `widen`."""
    _, height, width, channels = x.shape
    size = channels // heads
    block = covering(size, 128)
    pixels, jobs = covering(2048 // block), heads * triton.cdiv(size, block) ** 2
    shares = min(triton.cdiv(PROGRAMS, jobs), triton.cdiv(height * width, MIN_PIXELS))
    gram, energies = launch(
        correlate_kernel,
        (multiply(x, layers.pointwise), Shared(layers.taps)),
        (height, width, count_tiles(height, width, pixels)),
        [((shares, heads, size, size), jnp.float32), ((shares, heads, 2, size), jnp.float32)],
        shares * jobs,
        HEADS=heads,
        SIZE=size,
        PIXELS=pixels,
        BLOCK=block,
        num_warps=8 if block > 64 else 4,
        num_stages=1,
    )
    return HeadCorrelation(gram.sum(1), *jnp.unstack(energies.sum(1), axis=2)), x


def _correlate_backward(heads: int, saved: tuple, cotangents: tuple) -> tuple:
    """The sums are quadratic in the queries and keys, so their gradient is one matrix product."""
    (x, layers), ((d_gram, *d_energies), bypass) = saved, cotangents
    batch, channels = len(x), x.shape[-1]
    crossed = (d_gram[:, :, :, None] * jnp.eye(heads)[:, None, :, None]).reshape(
        batch, channels, -1
    )
    by_query, by_key = (2 * d.reshape(batch, 1, -1) * jnp.eye(channels) for d in d_energies)
    layer = Affine(jnp.block([[by_query, crossed], [crossed.mT, by_key]]), jnp.zeros(2 * channels))
    d_filtered = contract(multiply(x, layers.pointwise), layers.taps, NO_GATE, layer, None)
    return widening_gradients(x, layers, d_filtered, bypass)


correlate.defvjp(
    lambda heads, *operands: (correlate(heads, *operands), operands), _correlate_backward
)
