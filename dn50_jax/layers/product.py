"""Pixels times a matrix of weights, which is most of every network's arithmetic."""

import functools

import jax
from jaxtyping import Array, Float

from dn50_jax.layers.base import Mode
from dn50_jax.layers.fusion import stored


def product(
    x: Float[Array, "... inputs"], matrix: Float[Array, "inputs outputs"], mode: Mode
) -> Float[Array, "... outputs"]:
    form = _on_cpu if mode.on_cpu else _standard
    return form(x.reshape(-1, x.shape[-1]), matrix, mode).reshape(*x.shape[:-1], -1)


def _standard(x: Array, matrix: Array, mode: Mode) -> Array:
    return mode.einsum("pi,io->po", x, matrix)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _on_cpu(x: Array, matrix: Array, mode: Mode) -> Array:
    return _standard(x, matrix, mode)


def _forward(x: Array, matrix: Array, mode: Mode) -> tuple[Array, tuple[Array, Array]]:
    return _standard(x, matrix, mode), (x, matrix)


def _backward(mode: Mode, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """XLA's fast kernels need the left operand in rows, so the narrower one is transposed."""
    x, matrix = operands
    inputs, outputs = matrix.shape
    # With few pixels, transposing the result back would cost more than that saves.
    if inputs <= outputs or len(x) < inputs:
        matrix_gradient = _standard(_transposed(x), cotangent, mode)
    else:
        matrix_gradient = _transposed(_standard(_transposed(cotangent), x, mode))
    x_gradient = mode.einsum("po,io->pi", cotangent, matrix)
    return x_gradient.astype(x.dtype), matrix_gradient.astype(matrix.dtype)


def _transposed(x: Array) -> Array:
    """In a pass of its own, or XLA would fold it into the product or into the work before."""
    return stored(stored(x).T)


_on_cpu.defvjp(_forward, _backward)
