"""A norm and two linear layers, with an activation or a gate between them."""

import functools

import jax
import jax.numpy as jnp

from dn50_jax.ops.arrays import Activation, Features
from dn50_jax.ops.gpu.linear import Affine, multiply, project
from dn50_jax.ops.gpu.tiles import ACTIVATIONS
from dn50_jax.ops.gpu.widening import widen


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def perceptron(
    activation: Activation, is_gated: bool, adds_x: bool, x: Features, first: Affine, second: Affine
) -> Features:
    hidden = multiply(x, first, activation=ACTIVATIONS[activation], is_gated=is_gated)
    return multiply(hidden, second, residual=x if adds_x else None)


def _backward(
    activation: Activation, is_gated: bool, adds_x: bool, saved: tuple, cotangent: Features
) -> tuple:
    """The activation's gradient needs its input, so here the activation is not fused."""

    def in_steps(x: Features, first: Affine, second: Affine) -> Features:
        wide, x = widen(x, first)
        gate, *signal = jnp.split(wide.astype(jnp.float32), 2 if is_gated else 1, axis=-1)
        hidden = activation(gate) * signal[0] if is_gated else activation(gate)
        return project(hidden.astype(x.dtype), second, None, x if adds_x else None)

    return jax.vjp(in_steps, *saved)[1](cotangent)


perceptron.defvjp(lambda *arguments: (perceptron(*arguments), arguments[3:]), _backward)
