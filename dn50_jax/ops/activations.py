"""Activations. Fused kernels recognise them by identity, so layers take them from here."""

import math

import jax
from jaxtyping import Array

from dn50_jax.ops.float32 import in_float32

silu = jax.nn.silu


def identity(x: Array) -> Array:
    return x


@in_float32
def gelu(x: Array) -> Array:
    """The exact GELU. `jax.nn.gelu` goes through erfc, which costs several times as much."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def leaky_relu(x: Array) -> Array:
    """A leaky ReLU with the slope of 0.2 that restoration networks favour."""
    return jax.nn.leaky_relu(x, 0.2)
