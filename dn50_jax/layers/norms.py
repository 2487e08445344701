"""Normalisation, always in float32."""

from jaxtyping import Array

from dn50_jax.layers.base import Layer
from dn50_jax.layers.parameters import ONES, ZEROS, parameter
from dn50_jax.ops.arrays import Norm
from dn50_jax.ops.float32 import in_float32, normalize, standardize


class LayerNorm(Layer):
    """Normalises each pixel's channels. Restormer's bias-free form does not subtract the mean."""

    def __init__(self, width: int, *, eps: float = 1e-5, bias: bool = True) -> None:
        self.weight = parameter((width,), ONES)
        self.bias = parameter((width,), ZEROS) if bias else None
        self.eps = eps

    @property
    def arrays(self) -> Norm:
        bias = None if self.bias is None else self.bias[...]
        return Norm(self.weight[...], bias, self.eps, center=bias is not None)

    def __call__(self, x: Array) -> Array:
        return normalize(x, self.arrays)


class GroupNorm(Layer):
    def __init__(self, width: int, groups: int) -> None:
        self.weight, self.bias = parameter((width,), ONES), parameter((width,), ZEROS)
        self.groups = groups

    def __call__(self, x: Array) -> Array:
        return _normalize_groups(x, self.weight[...], self.bias[...], groups=self.groups)


@in_float32
def _normalize_groups(x: Array, gain: Array, bias: Array, *, groups: int) -> Array:
    grouped = x.reshape(x.shape[0], -1, groups, x.shape[-1] // groups)
    return standardize(grouped, axis=(1, 3)).reshape(x.shape) * gain + bias
