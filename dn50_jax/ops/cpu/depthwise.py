"""Depthwise convolution as a sum of shifts: XLA's grouped form is many times slower on CPUs."""

import functools
import itertools
import math
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.cpu.stored import stored

# XLA vectorises a sum across the channels only if it is short enough to unroll.
SHORT_SUM = 8
# With a multiple of this many channels, neighbouring pixels compete for the same few places in
# the cache, and the sum is three times slower. A cache line of spare channels separates them.
COLLIDING_CHANNELS, CACHE_LINE = 1024, 16


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Features, kernel: Array, padding: int) -> Features:
    return _weighted_sum(_shifts(x, kernel.shape[0], padding), kernel)


def _weighted_sum(shifts: list[Features], kernel: Array) -> Features:
    taps = _padded(kernel.reshape(-1, kernel.shape[-1]), (0,))
    return functools.reduce(operator.add, (shift * taps[n] for n, shift in enumerate(shifts)))


def _shifts(x: Features, size: int, padding: int) -> list[Features]:
    """The shifted view of x that each entry of the kernel multiplies."""
    x = _padded(x, (0, padding, padding))
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    corners = itertools.product(range(size), repeat=2)
    return [x[:, row : row + height, column : column + width] for row, column in corners]


def _padded(x: Array, margins: tuple[int, ...]) -> Array:
    """x, stored with these margins of zeros around each axis but the channels."""
    channels = x.shape[-1]
    spare = 0 if channels % COLLIDING_CHANNELS else CACHE_LINE
    if spare or any(margins):
        x = jnp.pad(x, [*((margin, margin) for margin in margins), (0, spare)])
    return stored(x)[..., :channels]


def _forward(x: Features, kernel: Array, padding: int) -> tuple[Features, tuple[Array, Array]]:
    return depthwise(x, kernel, padding), (x, kernel)


def _backward(padding: int, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """A pass for each gradient, where JAX's own would make a copy and a pass for every tap."""
    (x, kernel), cotangent = operands, stored(cotangent)
    size, channels = kernel.shape[0], kernel.shape[-1]
    runs = -1, math.gcd(cotangent.size // channels, SHORT_SUM), channels
    sums = jax.lax.reduce(
        [(shift * cotangent).reshape(runs) for shift in _shifts(x, size, padding)],
        [0.0] * size**2,
        lambda first, second: list(map(operator.add, first, second, strict=True)),
        (1,),
    )
    x_gradient = _weighted_sum(_shifts(cotangent, size, size - 1 - padding)[::-1], kernel)
    return x_gradient, jnp.stack([part.sum(0) for part in sums]).reshape(kernel.shape)


depthwise.defvjp(_forward, _backward)
