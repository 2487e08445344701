"""Convolutions for CPUs: direct, by Winograd's form, or as shifted sums."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.ops import convolution
from dn50_jax.ops.arrays import Features, Weights
from dn50_jax.ops.convolution import LAYOUT, SAME_SIZE, UNPADDED, Geometry
from dn50_jax.ops.cpu.depthwise import depthwise
from dn50_jax.ops.cpu.winograd import winograd, winograd_kernel_gradient
from dn50_jax.ops.float32 import biased
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.xla import products

CHANNEL_MULTIPLE = 4
# Winograd's form saves multiplications but adds transforms. It never pays on a layer with fewer
# input or output channels than this, or on a map with fewer pixels.
WINOGRAD_NARROW, WINOGRAD_PIXELS = 32, 1024
# It always pays with this many input or output channels.
WINOGRAD_WIDE = 160
# In between, it pays on a map that has no more values than this, and so stays in cache.
CACHED_VALUES = 2**22
# For the kernel's gradient it pays at any width, but below this many values the gain is not worth
# the longer compilation.
WINOGRAD_GRADIENT_VALUES = 2**18


def convolve(
    mode: Mode, x: Features, weights: Weights, geometry: Geometry = UNPADDED, *, lean: bool = False
) -> Features:
    """With `lean`, Winograd's form runs on maps of any size, in bands that need little memory."""
    kernel, width = weights.kernel, x.shape[-1]
    groups = width // kernel.shape[2]
    if products.is_patchwise(x, kernel, geometry):
        return products.convolve(mode, x, weights, geometry)
    if groups == width == kernel.shape[3] and geometry.stride == geometry.dilation == 1:
        return biased(depthwise(x, kernel, geometry.padding), weights.bias)
    # XLA has no faster convolution for bfloat16 here, and Winograd's needs float32.
    x, kernel = (array.astype(mode.precision).astype(jnp.float32) for array in (x, kernel))
    kernel = _ungrouped(kernel, groups)
    # Padding the channels with zeros pays: sixteen run twice as fast as fourteen.
    if missing := -width % CHANNEL_MULTIPLE:
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
    return biased(_dense(x, kernel, geometry, lean), weights.bias)


def convolve_into_parts(mode: Mode, x: Features, pointwise: Weights, parts: int) -> list[Features]:
    """Splitting the weights spares a pass over the features."""
    return [convolve(mode, x, part) for part in products.split(pointwise, parts)]


def _ungrouped(kernel: Array, groups: int) -> Array:
    """A dense kernel with zeros between the groups. XLA's grouped convolution is slower."""
    if groups == 1:
        return kernel
    belongs = (
        np.eye(groups, dtype=bool).repeat(kernel.shape[2], 0).repeat(kernel.shape[3] // groups, 1)
    )
    return jnp.tile(kernel, (1, 1, groups, 1)) * belongs


def _is_plain(kernel: Array, geometry: Geometry) -> bool:
    return len(kernel) == 3 and geometry == SAME_SIZE


def _suits_winograd(x: Array, kernel: Array, lean: bool) -> bool:
    (narrow, wide), pixels = sorted(kernel.shape[2:]), x.size // x.shape[-1]
    is_large = narrow >= WINOGRAD_NARROW and pixels >= WINOGRAD_PIXELS
    is_cached = pixels * wide <= CACHED_VALUES
    return is_large and (wide >= WINOGRAD_WIDE or is_cached or lean)


def _fastest(x: Array, kernel: Array, geometry: Geometry, lean: bool) -> Array:
    if _is_plain(kernel, geometry) and _suits_winograd(x, kernel, lean):
        return winograd(x, kernel, lean=lean)
    return convolution.convolve.reference(Mode(), x, Weights(kernel), geometry)


# Inside a loop, XLA's CPU backend runs JAX's own gradients of a convolution some thirty times
# slower, because they have other layouts than LAYOUT. These gradients keep to it.
_dense = jax.custom_vjp(_fastest, nondiff_argnums=(2, 3))


def _dense_forward(
    x: Array, kernel: Array, geometry: Geometry, lean: bool
) -> tuple[Array, tuple[Array, Array]]:
    return _fastest(x, kernel, geometry, lean), (x, kernel)


def _dense_backward(
    geometry: Geometry, lean: bool, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    (x, kernel), (padding, stride, dilation) = operands, geometry
    reach = dilation * (kernel.shape[0] - 1)
    # The last rows and columns, which a strided kernel never covers.
    unread = [(side + 2 * padding - reach - 1) % stride for side in x.shape[1:3]]
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1:
        x_gradient = _fastest(cotangent, mirrored, geometry._replace(padding=reach - padding), lean)
    else:
        x_gradient = jax.lax.conv_general_dilated(
            cotangent,
            mirrored,
            window_strides=(1, 1),
            padding=[(reach - padding, reach - padding + extra) for extra in unread],
            lhs_dilation=(stride, stride),
            rhs_dilation=(dilation, dilation),
            dimension_numbers=LAYOUT,
        )
    is_large = max(x.size, cotangent.size) >= WINOGRAD_GRADIENT_VALUES
    if _is_plain(kernel, geometry) and is_large:
        return x_gradient, winograd_kernel_gradient(x, cotangent)
    channels_as_batch, batch_as_channels = x.swapaxes(0, 3), cotangent.transpose(1, 2, 0, 3)
    kernel_gradient = jax.lax.conv_general_dilated(
        channels_as_batch,
        batch_as_channels,
        window_strides=(dilation, dilation),
        padding=[(padding, padding - extra) for extra in unread],
        rhs_dilation=(stride, stride),
        dimension_numbers=LAYOUT,
    )
    return x_gradient, kernel_gradient.transpose(1, 2, 0, 3)


_dense.defvjp(_dense_forward, _dense_backward)
