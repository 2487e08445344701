"""Normalisation, always in float32."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.layers.base import Layer
from dn50_jax.layers.parameters import ONES, ZEROS, parameter


def standardize(
    x: Array, axis: int | tuple[int, ...] = -1, eps: float = 1e-5, *, center: bool = True
) -> Array:
    """Divides by the deviation about the mean, which only `center` also subtracts."""
    deviation = x - x.mean(axis, keepdims=True)
    variance = jnp.square(deviation).mean(axis, keepdims=True)
    return (deviation if center else x) * jax.lax.rsqrt(variance + eps)


class LayerNorm(Layer):
    """Over the channels of each pixel. Restormer's bias-free form also keeps the mean."""

    def __init__(self, width: int, *, eps: float = 1e-5, bias: bool = True) -> None:
        self.weight = parameter((width,), ONES)
        self.bias = parameter((width,), ZEROS) if bias else None
        self.eps = eps

    def __call__(self, x: Array) -> Array:
        scaled = standardize(x, eps=self.eps, center=self.bias is not None) * self.weight[...]
        return scaled if self.bias is None else scaled + self.bias[...]


class GroupNorm(Layer):
    def __init__(self, width: int, groups: int) -> None:
        self.weight, self.bias = parameter((width,), ONES), parameter((width,), ZEROS)
        self.groups = groups

    def __call__(self, x: Array) -> Array:
        grouped = x.reshape(x.shape[0], -1, self.groups, x.shape[-1] // self.groups)
        return standardize(grouped, (1, 3)).reshape(x.shape) * self.weight[...] + self.bias[...]
