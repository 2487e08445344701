"""Attention within windows, with its bias and mask. The logits never leave the chip.

The kernels gather each window's tokens by a table of pixels, so no map is rolled or partitioned.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float, Int
from triton.language import constexpr, tensor

from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.tiles import covering, image, load_tile, split_program, store_tile
from dn50_jax.ops.swin import Bias, Labels

# Queries, keys and values side by side. Every head has a power of two of channels.
Packed = Float[Array, "batch pixels 3 heads size"]
Attended = Float[Array, "batch pixels heads size"]

# The backward kernel holds the logits of all of a window's queries at once.
MAX_QUERIES, MAX_HEAD_SIZE = 256, 64
# Stands in for minus infinity, which would give NaN where a whole block of keys is masked.
LOWEST = constexpr(-1e9)
# For each image, in the backward pass. Each adds up the bias's gradient over its own windows.
PROGRAMS = 264


class Layout(NamedTuple):
    # The pixel of each token. If there are fewer queries than keys, they are the first tokens.
    pixels: Int[Array, "windows tokens"]
    labels: Labels


@triton.jit
def find_tokens(
    pixels: tensor, labels: tensor, count: tensor, window: tensor, tokens: tensor,
    has_token: tensor, KEYS: constexpr,
) -> tuple:  # fmt: skip
    """The tokens' rows in the feature maps, and their labels."""
    places = window * KEYS + tokens
    rows = image() * count + tl.load(pixels + places, has_token, 0)
    return rows, tl.load(labels + places, has_token, 0)


@triton.jit
def logits_of(
    q: tensor, k: tensor, bias: tensor, q_labels: tensor, k_labels: tensor, has_key: tensor,
    SCALE: constexpr, PENALTY: constexpr,
) -> tensor:  # fmt: skip
    mask = tl.where(q_labels[:, None] == k_labels[None, :], 0.0, PENALTY)
    return tl.where(has_key[None, :], tl.dot(q, tl.trans(k)) * SCALE + bias + mask, LOWEST)


@triton.jit
def attend_kernel(
    packed: tensor, bias: tensor, pixels: tensor, labels: tensor, count: tensor, result: tensor,
    log_totals: tensor, HEADS: constexpr, SIZE: constexpr, QUERIES: constexpr, KEYS: constexpr,
    SCALE: constexpr, PENALTY: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    BLOCKS: constexpr = (QUERIES + BLOCK - 1) // BLOCK
    WIDTH: constexpr = HEADS * SIZE
    window, job = split_program(HEADS * BLOCKS)
    head, queries = job // BLOCKS, job % BLOCKS * BLOCK + tl.arange(0, BLOCK)
    columns, has_query = head * SIZE + tl.arange(0, SIZE), queries < QUERIES
    q_rows, q_labels = find_tokens(pixels, labels, count, window, queries, has_query, KEYS)
    q = load_tile(packed, 3 * q_rows, has_query, columns, WIDTH)

    # The softmax is built up a block of keys at a time, relative to the highest logit so far.
    highest, total = tl.full((BLOCK,), LOWEST, tl.float32), tl.zeros((BLOCK,), tl.float32)
    attended = tl.zeros((BLOCK, SIZE), tl.float32)
    for start in range(0, KEYS, BLOCK):
        keys = start + tl.arange(0, BLOCK)
        has_key = keys < KEYS
        k_rows, k_labels = find_tokens(pixels, labels, count, window, keys, has_key, KEYS)
        k = load_tile(packed, 3 * k_rows + 1, has_key, columns, WIDTH)
        v = load_tile(packed, 3 * k_rows + 2, has_key, columns, WIDTH)
        own_bias = load_tile(bias, head * QUERIES + queries, has_query, keys, KEYS)
        logits = logits_of(q, k, own_bias, q_labels, k_labels, has_key, SCALE, PENALTY)
        higher = tl.maximum(highest, tl.max(logits, 1))
        weights, fade = tl.exp(logits - higher[:, None]), tl.exp(highest - higher)
        attended = tl.dot(weights.to(v.dtype), v, attended * fade[:, None])
        highest, total = higher, total * fade + tl.sum(weights, 1)
    store_tile(result, q_rows, has_query, columns, WIDTH, attended / total[:, None])
    tl.store(log_totals + q_rows * HEADS + head, highest + tl.log(total), has_query)


@triton.jit
def attend_gradient_kernel(
    packed: tensor, result: tensor, log_totals: tensor, cotangent: tensor, bias: tensor,
    pixels: tensor, labels: tensor, count: tensor, windows: tensor, d_packed: tensor,
    d_bias: tensor, HEADS: constexpr, SIZE: constexpr, QUERIES: constexpr, KEYS: constexpr,
    SCALE: constexpr, PENALTY: constexpr, ALL_QUERIES: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    BLOCKS: constexpr = (KEYS + BLOCK - 1) // BLOCK
    WIDTH: constexpr = HEADS * SIZE
    share, job = split_program(HEADS * BLOCKS)
    shares, head, block = tl.num_programs(0) // (HEADS * BLOCKS), job // BLOCKS, job % BLOCKS
    queries, keys = tl.arange(0, ALL_QUERIES), block * BLOCK + tl.arange(0, BLOCK)
    columns, has_query, has_key = head * SIZE + tl.arange(0, SIZE), queries < QUERIES, keys < KEYS
    own_bias = load_tile(bias, head * QUERIES + queries, has_query, keys, KEYS)

    bias_total = tl.zeros((ALL_QUERIES, BLOCK), tl.float32)
    for window in range(share, windows, shares):
        q_rows, q_labels = find_tokens(pixels, labels, count, window, queries, has_query, KEYS)
        k_rows, k_labels = find_tokens(pixels, labels, count, window, keys, has_key, KEYS)
        q = load_tile(packed, 3 * q_rows, has_query, columns, WIDTH)
        k = load_tile(packed, 3 * k_rows + 1, has_key, columns, WIDTH)
        v = load_tile(packed, 3 * k_rows + 2, has_key, columns, WIDTH)
        d_attended = load_tile(cotangent, q_rows, has_query, columns, WIDTH)
        attended = load_tile(result, q_rows, has_query, columns, WIDTH).to(tl.float32)
        log_total = tl.load(log_totals + q_rows * HEADS + head, has_query, 0.0)
        logits = logits_of(q, k, own_bias, q_labels, k_labels, has_key, SCALE, PENALTY)
        weights = tl.exp(logits - log_total[:, None])
        d_weights = tl.dot(d_attended, tl.trans(v))
        d_logits = weights * (d_weights - tl.sum(attended * d_attended, 1)[:, None])
        bias_total += d_logits
        d_products = (d_logits * SCALE).to(q.dtype)
        # Each block of keys writes its own part of the queries' gradient.
        d_q, d_k = tl.dot(d_products, k), tl.dot(tl.trans(d_products), q)
        d_v = tl.dot(tl.trans(weights.to(q.dtype)), d_attended)
        store_tile(d_packed, (BLOCKS + 2) * q_rows + block, has_query, columns, WIDTH, d_q)
        store_tile(d_packed, (BLOCKS + 2) * k_rows + BLOCKS, has_key, columns, WIDTH, d_k)
        store_tile(d_packed, (BLOCKS + 2) * k_rows + BLOCKS + 1, has_key, columns, WIDTH, d_v)
    own = (image() * shares + share) * HEADS + head
    store_tile(d_bias, own * QUERIES + queries, has_query, keys, KEYS, bias_total)


def _constants(scale: float, penalty: float, packed: Packed, bias: Bias) -> dict:
    sizes = dict(zip(("HEADS", "QUERIES", "KEYS"), bias.shape, strict=True))
    return sizes | {"SIZE": packed.shape[-1], "SCALE": scale, "PENALTY": max(penalty, LOWEST.value)}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def attend(scale: float, penalty: float, packed: Packed, bias: Bias, layout: Layout) -> Attended:
    """softmax(scale·QKᵀ + bias + mask)·V. The rows of tokens that are no queries are undefined."""
    return _forward(scale, penalty, packed, bias, layout)[0]


def _forward(scale: float, penalty: float, packed: Packed, bias: Bias, layout: Layout) -> tuple:
    (_, count, _, heads, size), block = packed.shape, covering(bias.shape[2], 64)
    result, log_totals = launch(
        attend_kernel,
        (packed, Shared(bias), *map(Shared, layout)),
        (count,),
        [((count, heads, size), packed.dtype), ((count, heads), jnp.float32)],
        len(layout.pixels) * heads * triton.cdiv(bias.shape[1], block),
        BLOCK=block,
        num_stages=2,
        **_constants(scale, penalty, packed, bias),
    )
    return result, (packed, result, log_totals, bias, layout)


def _backward(scale: float, penalty: float, saved: tuple, cotangent: Attended) -> tuple:
    packed, result, log_totals, bias, layout = saved
    (_, count, _, heads, size), (_, queries, keys) = packed.shape, bias.shape
    block, windows = covering(keys, 64 if queries <= 64 else 32), len(layout.pixels)
    blocks = triton.cdiv(keys, block)
    shares = min(triton.cdiv(windows, 4), triton.cdiv(PROGRAMS, heads * blocks))
    d_packed, d_bias = launch(
        attend_gradient_kernel,
        (packed, result, log_totals, cotangent, Shared(bias), *map(Shared, layout)),
        (count, windows),
        [((count, blocks + 2, heads, size), packed.dtype), ((shares, *bias.shape), jnp.float32)],
        shares * heads * blocks,
        ALL_QUERIES=covering(queries),
        BLOCK=block,
        num_warps=4 if queries <= 64 else 8,
        num_stages=1,
        **_constants(scale, penalty, packed, bias),
    )
    if blocks > 1:
        d_queries = d_packed[:, :, :blocks].sum(2, keepdims=True)
        d_packed = jnp.concatenate([d_queries, d_packed[:, :, blocks:]], 2)
    return d_packed, d_bias.sum((0, 1)), None


attend.defvjp(_forward, _backward)
