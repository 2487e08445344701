"""Depthwise convolution as fused loops: XLA's grouped form is many times slower on CPUs."""

import functools
import itertools
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.layers.base import Features
from dn50_jax.layers.fusion import stored


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Features, kernel: Array, padding: int) -> Features:
    return _weighted_sum(_shifts(x, kernel.shape[0], padding), kernel)


def _weighted_sum(shifts: list[Features], kernel: Array) -> Features:
    taps = stored(kernel.reshape(-1, kernel.shape[-1]))
    return functools.reduce(operator.add, (shift * taps[n] for n, shift in enumerate(shifts)))


def _shifts(x: Features, size: int, padding: int) -> list[Features]:
    """What each of the kernel's taps meets."""
    if padding:
        x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    x = stored(x)
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    corners = itertools.product(range(size), repeat=2)
    return [x[:, row : row + height, column : column + width] for row, column in corners]


def _forward(x: Features, kernel: Array, padding: int) -> tuple[Features, tuple[Array, Array]]:
    return depthwise(x, kernel, padding), (x, kernel)


def _backward(padding: int, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Two passes, where JAX's own gradient would make a copy and a pass for every tap."""
    x, kernel = stored(operands[0]), operands[1]
    # Shifting the cotangent for both gradients has XLA work it out just once.
    shifts = _shifts(cotangent, kernel.shape[0], kernel.shape[0] - 1 - padding)[::-1]
    # Down the rows alone, since XLA vectorises across the results and not within one.
    sums = jax.lax.reduce(
        [shift * x for shift in shifts],
        [0.0] * len(shifts),
        lambda first, second: list(map(operator.add, first, second)),
        (1,),
    )
    return _weighted_sum(shifts, kernel), jnp.stack(sums).sum((1, 2)).reshape(kernel.shape)


depthwise.defvjp(_forward, _backward)
