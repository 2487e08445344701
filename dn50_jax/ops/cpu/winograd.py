"""The 3×3 convolution with a quarter of the multiplications (Lavin and Gray, 2016).

Each 4×4 block of the output comes from a 6×6 block of the input, through 36 matrix products.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.cpu.stored import stored

BLOCK, SPAN = 4, 6
# Where the polynomials are evaluated, besides at infinity. These round less than the usual ±2.
POINTS = (0, 1, -1, 2, -0.5)
# How many values a band of rows may hold, which bounds the memory of the transforms.
BAND_VALUES = 2**21
# Bands of this size stay in one core's cache, which suits tiles that each have a core.
LEAN_BAND_VALUES = 2**19
# XLA multiplies this many output channels at a time, and is slower on an incomplete group.
PANEL = 64


def _evaluation(terms: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The input transform's rows are scaled to a largest entry of 1. The kernel's transform undoes that.
_INTERPOLATION = np.linalg.inv(_evaluation(SPAN)).T.round(12)
_SCALES = np.abs(_INTERPOLATION).max(1, keepdims=True)
FROM_INPUT, TO_OUTPUT = _INTERPOLATION / _SCALES, _evaluation(BLOCK).T
FROM_KERNEL = np.kron(*[_evaluation(3) * _SCALES] * 2).astype(np.float32)


# Jitted so that layers of one shape are traced once.
@functools.partial(jax.jit, static_argnames="lean")
def winograd(x: Features, kernel: Array, *, lean: bool = False) -> Features:
    """With zero padding that keeps the size. With `lean`, it works in smaller bands."""
    batch, height, width, channels = x.shape
    values = LEAN_BAND_VALUES if lean else BAND_VALUES
    bands = -(-batch * height * width * max(kernel.shape[2:]) // values)
    rows = -(-height // bands // BLOCK) * BLOCK
    bands = -(-height // rows)
    padded, outputs = _with_margins(x, bands * rows), kernel.shape[-1]
    spare = -outputs % PANEL if outputs > 3 * PANEL // 4 else 0
    kernel = jnp.pad(kernel, [(0, 0)] * 3 + [(0, spare)])
    matrices = jnp.dot(FROM_KERNEL, kernel.reshape(9, -1)).reshape(SPAN**2, channels, -1)

    def band(top: Array) -> Features:
        return _valid(jax.lax.dynamic_slice_in_dim(padded, top, rows + 2, 1), matrices, outputs)

    if bands == 1:
        return _valid(padded, matrices, outputs)[:, :height, :width]
    joined = jax.lax.map(band, rows * jnp.arange(bands)).swapaxes(0, 1)
    return joined.reshape(batch, bands * rows, *joined.shape[3:])[:, :height, :width]


@jax.jit
def winograd_kernel_gradient(x: Features, cotangent: Features) -> Array:
    """The same transforms in reverse, so that this too is 36 products."""
    spare = [(0, -side % BLOCK) for side in cotangent.shape[1:3]]
    cotangent = jnp.pad(cotangent, [(0, 0), *spare, (0, 0)])
    _, height, width, outputs = cotangent.shape
    y = stored(cotangent).reshape(-1, BLOCK, width // BLOCK, BLOCK, outputs)
    y = _mixed(TO_OUTPUT.T, jnp.unstack(y, axis=3), 0)
    y = _mixed(TO_OUTPUT.T, jnp.unstack(y, axis=2), 0)
    spectra = _spectra(_with_margins(x, height))
    products = jnp.einsum("sbi,sbo->sio", spectra, y.reshape(SPAN**2, -1, outputs))
    return jnp.dot(FROM_KERNEL.T, products.reshape(SPAN**2, -1)).reshape(3, 3, -1, outputs)


def _with_margins(x: Features, height: int) -> Features:
    """Pads x to give an output of this height, whose width is a whole number of blocks."""
    return jnp.pad(x, ((0, 0), (1, 1 + height - x.shape[1]), (1, 1 + -x.shape[2] % BLOCK), (0, 0)))


def _valid(x: Features, matrices: Array, outputs: int) -> Features:
    batch, (rows, columns) = x.shape[0], ((side - 2) // BLOCK for side in x.shape[1:3])
    products = (_spectra(x) @ matrices)[..., :outputs]
    y = _mixed(TO_OUTPUT, list(products.reshape(SPAN, SPAN, batch, rows, columns, -1)), 3)
    y = _mixed(TO_OUTPUT, list(y), 4)
    return y.reshape(batch, BLOCK * rows, BLOCK * columns, -1)


def _spectra(x: Features) -> Float[Array, "36 blocks channels"]:
    # The first pass is across. Its new axis moves the rows to where the columns were.
    for _ in range(2):
        x = _mixed(FROM_INPUT, [_every_block(x, at) for at in range(SPAN)], 0)
    return x.reshape(SPAN**2, -1, x.shape[-1])


def _every_block(x: Array, offset: int) -> Array:
    return jax.lax.slice_in_dim(x, offset, x.shape[2] - SPAN + 1 + offset, BLOCK, axis=2)


def _mixed(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """The sums of the parts that the matrix's rows give, along a new axis."""
    sums = [sum(float(c) * part for c, part in zip(row, parts, strict=True) if c) for row in matrix]
    return jnp.stack(sums, axis)
