"""Convolution of NHWC features with an HWIO kernel, in the form that suits the backend."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features, Mode
from dn50_jax.layers.depthwise import depthwise
from dn50_jax.layers.product import product
from dn50_jax.layers.winograd import winograd, winograd_kernel_gradient

LAYOUT = ("NHWC", "HWIO", "NHWC")
CPU_CHANNEL_MULTIPLE = 4
# Below this width or this area, Winograd's transforms cost more than its products save.
WINOGRAD_NARROW, WINOGRAD_PIXELS = 32, 2048
# So they do on a map with more values than stay in cache, unless one side of the layer is wide.
CACHED_VALUES, WINOGRAD_WIDE = 2**22, 160
# The kernel's gradient gains at any width, but a smaller one is not worth compiling.
WINOGRAD_GRADIENT_VALUES = 2**18


def convolve(
    x: Features, kernel: Array, mode: Mode, *, padding: int, stride: int = 1, dilation: int = 1
) -> Features:
    """Zero-padded cross-correlation. The kernel's input width gives the number of groups."""
    size, _, group_width, out_width = kernel.shape
    groups = x.shape[-1] // group_width
    if groups == 1 and size == stride and padding == 0:
        return _patch_product(x, kernel, mode)
    if mode.on_cpu and groups == x.shape[-1] == out_width and stride == dilation == 1:
        return depthwise(x, kernel, padding)
    x, kernel = x.astype(mode.precision), kernel.astype(mode.precision)
    if mode.on_cpu:
        # XLA has no faster convolution for bfloat16 here, and Winograd's needs float32.
        x, kernel = x.astype(jnp.float32), _ungrouped(kernel.astype(jnp.float32), groups)
        # Sixteen input channels, say, run twice as fast as fourteen.
        if missing := -x.shape[-1] % CPU_CHANNEL_MULTIPLE:
            x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, missing)))
            kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, missing), (0, 0)))
        return _dense_on_cpu(x, kernel, _Setting(padding, stride, dilation, mode.lean))
    return _standard(x, kernel, padding, stride, dilation).astype(jnp.float32)


def _standard(x: Array, kernel: Array, padding: int, stride: int, dilation: int) -> Array:
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=LAYOUT,
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _ungrouped(kernel: Array, groups: int) -> Array:
    """With zeros between the groups, which a CPU multiplies faster than it avoids them."""
    if groups == 1:
        return kernel
    belongs = (
        np.eye(groups, dtype=bool).repeat(kernel.shape[2], 0).repeat(kernel.shape[3] // groups, 1)
    )
    return jnp.tile(kernel, (1, 1, groups, 1)) * belongs


def _patch_product(x: Features, kernel: Array, mode: Mode) -> Features:
    """Windows that do not overlap, 1×1 ones above all, make one matrix product."""
    batch, height, width, channels = x.shape
    size = kernel.shape[0]
    rows, columns = height // size, width // size
    patches = x.reshape(batch, rows, size, columns, size, channels).swapaxes(2, 3)
    matrix = kernel.reshape(size * size * channels, -1)
    return product(patches.reshape(batch, rows, columns, -1), matrix, mode)


class _Setting(NamedTuple):
    padding: int
    stride: int
    dilation: int
    lean: bool

    def is_plain(self, kernel: Array) -> bool:
        return (len(kernel), self.padding, self.stride, self.dilation) == (3, 1, 1, 1)

    def suits_winograd(self, x: Array, kernel: Array) -> bool:
        (narrow, wide), pixels = sorted(kernel.shape[2:]), x.size // x.shape[-1]
        is_cached = pixels * wide <= CACHED_VALUES and not self.lean
        is_large = narrow >= WINOGRAD_NARROW and pixels >= WINOGRAD_PIXELS
        return self.is_plain(kernel) and is_large and (is_cached or wide >= WINOGRAD_WIDE)


def _fastest_on_cpu(x: Array, kernel: Array, setting: _Setting) -> Array:
    if setting.suits_winograd(x, kernel):
        return winograd(x, kernel)
    return _standard(x, kernel, setting.padding, setting.stride, setting.dilation)


# Inside a loop, XLA's CPU backend runs JAX's own gradients of a convolution some thirty times
# slower, because they have other layouts than LAYOUT. These gradients keep to it.
_dense_on_cpu = jax.custom_vjp(_fastest_on_cpu, nondiff_argnums=(2,))


def _dense_forward(x: Array, kernel: Array, setting: _Setting) -> tuple[Array, tuple[Array, Array]]:
    return _fastest_on_cpu(x, kernel, setting), (x, kernel)


def _dense_backward(
    setting: _Setting, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    (x, kernel), (padding, stride, dilation, _) = operands, setting
    reach = dilation * (kernel.shape[0] - 1)
    # The last rows and columns, which a strided window never covers.
    unread = [(side + 2 * padding - reach - 1) % stride for side in x.shape[1:3]]
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    if stride == 1:
        x_gradient = _fastest_on_cpu(cotangent, mirrored, setting._replace(padding=reach - padding))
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
    if setting.is_plain(kernel) and is_large:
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


_dense_on_cpu.defvjp(_dense_forward, _dense_backward)
