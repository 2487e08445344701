"""Runs the wide part of a block over strips of rows, so that on a CPU it stays in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.layers.base import Features, Mode
from dn50_jax.layers.convolve import convolve
from dn50_jax.layers.fusion import keeping_products
from dn50_jax.layers.linear import Conv

# Values in a strip's widest intermediate.
STRIP_VALUES = 2**21
# Below this the halo rows, which neighbours both compute, cost more than the cache saves.
MIN_ROWS = 8
# Values in a chunk's. Training takes twice as many, since it must compute chunks again.
CHUNK_VALUES = 3 * 2**20
SIMD_WIDTH = 16
# From this width up, products with a border of zeros cost more than padding their results.
WIDE = 128


class Strip(NamedTuple):
    """Some rows of a feature map, with one more row above and below; or the whole map, without."""

    with_halo: Features
    # 0 for a halo row that lies outside the image, else 1.
    inside: Float[Array, "rows"] | None

    @property
    def core(self) -> Features:
        return self.with_halo if self.inside is None else self.with_halo[:, 1:-1]


def over_strips(
    body: Callable[[Strip], tuple[Any, Any]], x: Features, widest: int, mode: Mode
) -> tuple[Any, Any]:
    """`body` returns feature maps, which are joined, and sums, which are added up."""
    batch, height, width, channels = x.shape
    rows = _strip_rows(height, batch * width * widest) if mode.on_cpu else height
    count = height // rows
    if not mode.on_cpu or (count == 1 and channels >= WIDE):
        return body(Strip(x, None))
    cores = x.reshape(batch, count, rows, width, channels).swapaxes(0, 1)
    # Halos are scanned over, not sliced in the loop, whose gradient would be image-sized.
    above, below = jnp.roll(cores[:, :, -1:], 1, axis=0), jnp.roll(cores[:, :, :1], -1, axis=0)
    row_numbers = rows * jnp.arange(count)[:, None] + jnp.arange(-1, rows + 1)
    inside = ((row_numbers >= 0) & (row_numbers < height)).astype(x.dtype)

    def run(parts: tuple[Array, ...]) -> tuple[Any, Any]:
        return body(Strip(jnp.concatenate(parts[:3], axis=1), parts[3]))

    if count == 1:
        return run((above[0], x, below[0], inside[0]))
    maps, sums = jax.lax.map(jax.checkpoint(run, prevent_cse=False), (above, cores, below, inside))
    return (
        jax.tree.map(lambda part: part.swapaxes(0, 1).reshape(batch, height, width, -1), maps),
        jax.tree.map(lambda part: part.sum(0), sums),
    )


def _strip_rows(height: int, values_per_row: int) -> int:
    wanted = min(height, max(MIN_ROWS, STRIP_VALUES // values_per_row))
    return _divisor_near(wanted, height)


def _divisor_near(wanted: int, total: int) -> int:
    return next(size for size in range(wanted * 2 // 3 + 1, total + 1) if total % size == 0)


def in_chunks(
    body: Callable[..., Array], rows: tuple[Array, ...], widest: int, mode: Mode
) -> Array:
    """For work that treats the entries of a first axis alike, each with `widest` values at most."""
    if not mode.on_cpu:
        return body(*rows)
    total = len(rows[0])
    values = 2 * CHUNK_VALUES if mode.training else CHUNK_VALUES
    size = _divisor_near(min(total, max(1, values // widest)), total)
    if size == total:
        return keeping_products(body, mode)(*rows)
    chunks = [array.reshape(-1, size, *array.shape[1:]) for array in rows]
    results = jax.lax.map(jax.checkpoint(lambda chunk: body(*chunk), prevent_cse=False), chunks)
    return results.reshape(total, *results.shape[2:])


def pad_for_simd(weights: Array, axis: int) -> Array:
    """Rounds a width such as Restormer's 127 up with zeros, so that its loops vectorise."""
    padding = [(0, 0)] * weights.ndim
    padding[axis] = (0, -weights.shape[axis] % SIMD_WIDTH)
    return jnp.pad(weights, padding)


class Expansion:
    """A 1×1 convolution, then a depthwise 3×3, whose output is wanted in equal parts.

    The weights are split here, once, which spares every strip a split of its features.
    """

    def __init__(self, pointwise: Conv, depthwise: Conv, parts: int, *, pad: bool = False) -> None:
        def split(param: Any) -> list[Array | None]:
            if param is None:
                return [None] * parts
            pieces = jnp.split(param[...], parts, axis=-1)
            return [pad_for_simd(piece, -1) if pad else piece for piece in pieces]

        params = pointwise.weight, pointwise.bias, depthwise.weight, depthwise.bias
        self.parts: list[Any] = list(zip(*map(split, params), strict=True))
        self.mode = pointwise.mode

    def __call__(self, x: Features, inside: Float[Array, "rows"] | None) -> list[Features]:
        """Maps a strip with its halo to the parts of its core."""
        mask: Array | int = 1
        if inside is not None:
            # The 3×3 pads with zeros after the 1×1. Padding the narrow side instead is cheaper,
            # and the same so long as the 1×1's bias stays out of the border.
            mask = jnp.pad(jnp.broadcast_to(inside[:, None, None], (*x.shape[1:3], 1)), _SIDES[1:])
            x = jnp.pad(x * inside[:, None, None], _SIDES)
        results = []
        for pointwise, pointwise_bias, depthwise, depthwise_bias in self.parts:
            wide = convolve(x, pointwise, self.mode, padding=0)
            if pointwise_bias is not None:
                wide = mask * (wide + pointwise_bias)
            filtered = convolve(wide, depthwise, self.mode, padding=int(inside is None))
            results.append(filtered if depthwise_bias is None else filtered + depthwise_bias)
        return results


_SIDES = ((0, 0), (0, 0), (1, 1), (0, 0))
