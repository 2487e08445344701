"""Convolutions with their weights rearranged, which is cheaper than rearranging the features."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops import convolution, restormer
from dn50_jax.ops.arrays import Activation, Expansion, Features, Weights
from dn50_jax.ops.convolution import SAME_SIZE, UNPADDED, Geometry
from dn50_jax.ops.float32 import normalize
from dn50_jax.ops.mode import Mode

# Vector units and tensor cores want widths that are multiples of this.
ALIGNMENT = 16


def convolve(mode: Mode, x: Features, weights: Weights, geometry: Geometry = UNPADDED) -> Features:
    """Patches that do not overlap, 1×1 ones above all, make one matrix product."""
    if not is_patchwise(x, weights.kernel, geometry):
        return convolution.convolve.reference(mode, x, weights, geometry)
    (batch, height, width, channels), size = x.shape, geometry.stride
    rows, columns = height // size, width // size
    covered = x[:, : rows * size, : columns * size]
    patches = covered.reshape(batch, rows, size, columns, size, channels).swapaxes(2, 3)
    matrix = Weights(weights.kernel.reshape(size * size * channels, -1), weights.bias)
    return convolution.linear(mode, patches.reshape(batch, rows, columns, -1), matrix)


def is_patchwise(x: Features, kernel: Array, geometry: Geometry) -> bool:
    return kernel.shape[2] == x.shape[-1] and geometry == Geometry(stride=len(kernel))


def split(weights: Weights, parts: int) -> list[Weights]:
    """The layers that each give one part of the output."""
    biases = [None] * parts if weights.bias is None else jnp.split(weights.bias, parts)
    return list(map(Weights, jnp.split(weights.kernel, parts, axis=-1), biases, strict=True))


def split_expansion(expansion: Expansion, parts: int) -> list[tuple[Weights, Weights]]:
    """The pointwise and the depthwise layer of each part."""
    pairs = split(expansion.pointwise, parts), split(expansion.depthwise, parts)
    return list(zip(*pairs, strict=True))


def expand_parts(mode: Mode, x: Features, parts: list[tuple[Weights, Weights]]) -> list[Features]:
    return [
        convolution.convolve(mode, convolution.convolve(mode, x, pointwise), depthwise, SAME_SIZE)
        for pointwise, depthwise in parts
    ]


def expand(mode: Mode, x: Features, expansion: Expansion, parts: int) -> list[Features]:
    return expand_parts(mode, normalize(x, expansion.norm), split_expansion(expansion, parts))


def aligned(expansion: Expansion, contraction: Weights) -> tuple[Expansion, Weights]:
    """Pads a gate's width, such as Restormer's 127, with zeros to a multiple of ALIGNMENT."""
    spare = -contraction.kernel.shape[2] % ALIGNMENT

    def pad_halves(array: Array) -> Array:
        halves = array.reshape(*array.shape[:-1], 2, -1)
        return jnp.pad(halves, [(0, 0)] * array.ndim + [(0, spare)]).reshape(*array.shape[:-1], -1)

    pointwise, depthwise = jax.tree.map(pad_halves, (expansion.pointwise, expansion.depthwise))
    kernel = jnp.pad(contraction.kernel, ((0, 0), (0, 0), (0, spare), (0, 0)))
    return Expansion(expansion.norm, pointwise, depthwise), Weights(kernel, contraction.bias)


def gated_feed_forward(
    mode: Mode, x: Features, expansion: Expansion, contraction: Weights, activation: Activation
) -> Features:
    expansion, contraction = aligned(expansion, contraction)
    return restormer.gated_feed_forward.reference(mode, x, expansion, contraction, activation)
