"""The 3×3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Each 4×4 block of the output comes from a 6×6 block of the input, through 36 matrix products.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features

BLOCK, SPAN = 4, 6
# Where the polynomials are evaluated, besides at infinity. These round less than the usual ±2.
POINTS = (0, 1, -1, 2, -0.5)
# Values in a band of rows, which bounds the memory of the transforms.
BAND_VALUES = 2**21
# The products run in panels of this many outputs, and a part of one is slower than a whole.
PANEL = 64


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Its rows are scaled to a largest entry of 1, and the kernel's take up the difference.
_INTERPOLATION = np.linalg.inv(_evaluation(SPAN)).T.round(12)
_SCALES = np.abs(_INTERPOLATION).max(1, keepdims=True)
FROM_INPUT, FROM_KERNEL = _INTERPOLATION / _SCALES, _evaluation(3) * _SCALES
TO_OUTPUT = _evaluation(BLOCK).T


# Jitted so that layers of one shape are traced once.
@jax.jit
def winograd(x: Features, kernel: Array) -> Features:
    """With zero padding that keeps the size."""
    batch, height, width, channels = x.shape
    bands = -(-batch * height * width * max(kernel.shape[2:]) // BAND_VALUES)
    rows = -(-height // bands // BLOCK) * BLOCK
    bands = -(-height // rows)
    margins = (0, 0), (1, 1 + bands * rows - height), (1, 1 + -width % BLOCK), (0, 0)
    padded = jnp.pad(x, margins)
    outputs = kernel.shape[-1]
    kernel = jnp.pad(kernel, [(0, 0)] * 3 + [(0, -outputs % PANEL if outputs > PANEL else 0)])
    both_axes = jnp.asarray(np.kron(FROM_KERNEL, FROM_KERNEL), jnp.float32)
    matrices = (both_axes @ kernel.reshape(9, -1)).reshape(SPAN**2, channels, -1)

    def band(top: Array) -> Features:
        return _valid(jax.lax.dynamic_slice_in_dim(padded, top, rows + 2, 1), matrices, outputs)

    if bands == 1:
        return _valid(padded, matrices, outputs)[:, :height, :width]
    joined = jax.lax.map(band, rows * jnp.arange(bands)).swapaxes(0, 1)
    return joined.reshape(batch, bands * rows, *joined.shape[3:])[:, :height, :width]


def _valid(x: Features, matrices: Array, outputs: int) -> Features:
    batch, (rows, columns) = x.shape[0], ((side - 2) // BLOCK for side in x.shape[1:3])
    x = _mixed(FROM_INPUT, [_every_block(x, at) for at in range(SPAN)], 0)
    x = _mixed(FROM_INPUT, [_every_block(x, at) for at in range(SPAN)], 0)
    products = (x.reshape(SPAN**2, -1, x.shape[-1]) @ matrices)[..., :outputs]
    y = _mixed(TO_OUTPUT, list(products.reshape(SPAN, SPAN, batch, rows, columns, -1)), 3)
    y = _mixed(TO_OUTPUT, list(y), 4)
    return y.reshape(batch, BLOCK * rows, BLOCK * columns, -1)


def _every_block(x: Array, offset: int) -> Array:
    return jax.lax.slice_in_dim(x, offset, x.shape[2] - SPAN + 1 + offset, BLOCK, axis=2)


def _mixed(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """The sums of the parts that the matrix's rows give, along a new axis."""
    sums = [sum(float(c) * part for c, part in zip(row, parts, strict=True) if c) for row in matrix]
    return jnp.stack(sums, axis)
