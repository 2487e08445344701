"""Runs the wide part of a block over strips of rows, so that it stays in cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Expansion, Features, Norm, Weights
from dn50_jax.ops.convolution import convolve
from dn50_jax.ops.float32 import normalize
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.xla.products import expand_parts, split_expansion

# How many values the widest map of a strip may hold.
STRIP_VALUES = 2**21
# A strip also computes one row above and one below it, its halo. With fewer rows than this, that
# extra work costs more than the cache saves.
MIN_ROWS = 8
# From this many channels up, a map that fits in one strip runs whole, with no halo.
WIDE = 128
# A map that widens no more than this runs whole at any size, because cutting and joining strips
# would cost more than the cache saves. Training still uses them, to save memory.
MILD_EXPANSION = 2
# A whole map with a shorter side than this gets no border, which would add too much to its 1×1.
MIN_BORDERED_SIDE = 96


class Strip(NamedTuple):
    """Some rows of a feature map with their halo, or else the whole map with no halo."""

    with_halo: Features
    # 0 for a halo row that lies outside the image, else 1.
    inside: Float[Array, "rows"] | None

    @property
    def core(self) -> Features:
        return self.with_halo if self.inside is None else self.with_halo[:, 1:-1]


def over_expanded_strips(
    mode: Mode,
    finish: Callable[..., tuple[Any, Any]],
    x: Features,
    expansion: Expansion,
    parts: int,
) -> tuple[Any, Any]:
    """As `over_strips`, where `finish` gets a strip of x and then each part of its expansion."""
    # The weights are split here, once, which spares every strip a split of its features.
    layers = split_expansion(expansion, parts)

    def body(strip: Strip) -> tuple[Any, Any]:
        return finish(strip.core, *_expand(mode, strip, expansion.norm, layers))

    widest = expansion.pointwise.kernel.shape[-1]
    if widest <= MILD_EXPANSION * x.shape[-1] and not mode.training:
        return body(Strip(x, None))
    return over_strips(body, x, widest)


def over_strips(
    body: Callable[[Strip], tuple[Any, Any]], x: Features, widest: int
) -> tuple[Any, Any]:
    """`body` returns feature maps, which are joined, and sums, which are added up."""
    batch, height, width, channels = x.shape
    rows = divisor_near(max(MIN_ROWS, STRIP_VALUES // (batch * width * widest)), height)
    count = height // rows
    if count == 1 and channels >= WIDE:
        return body(Strip(x, None))
    cores = x.reshape(batch, count, rows, width, channels).swapaxes(0, 1)
    # The halos are cut out before the loop. A slice inside it would have an image-sized gradient.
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


def divisor_near(wanted: int, total: int) -> int:
    """The first divisor of `total` that is more than two thirds of `wanted`, or `total` itself."""
    smallest = min(wanted, total) * 2 // 3 + 1
    return next(size for size in range(smallest, total + 1) if total % size == 0)


def _expand(
    mode: Mode, strip: Strip, norm: Norm, layers: list[tuple[Weights, Weights]]
) -> list[Features]:
    """Maps a strip with its halo to the parts of its core."""
    x = normalize(strip.with_halo, norm)
    if strip.inside is None and min(x.shape[1:3]) < MIN_BORDERED_SIDE:
        return expand_parts(mode, x, layers)
    # The 3×3 pads with zeros after the 1×1. Padding the narrow side instead is cheaper, and the
    # same so long as the 1×1's bias stays out of the border. So the bias becomes the weight of an
    # extra channel, which is one inside the image and zero in the border.
    if layers[0][0].bias is not None:
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=1)
    if strip.inside is None:
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    else:
        x = jnp.pad(x * strip.inside[:, None, None], ((0, 0), (0, 0), (1, 1), (0, 0)))
    return [
        convolve(mode, convolve(mode, x, _bias_in_kernel(pointwise)), depthwise)
        for pointwise, depthwise in layers
    ]


def _bias_in_kernel(pointwise: Weights) -> Weights:
    if pointwise.bias is None:
        return pointwise
    return Weights(jnp.concatenate([pointwise.kernel, pointwise.bias[None, None, None]], axis=2))
