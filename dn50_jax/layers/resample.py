"""Changes of size: shuffles, pooling, interpolation and padding."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.layers.base import Features
from dn50_jax.ops.float32 import in_float32


def pixel_unshuffle(x: Features) -> Features:
    """Halves the sides. Channel c at offset (dy, dx) becomes channel 4c + 2·dy + dx."""
    cells = _cells(x).transpose(0, 1, 3, 5, 2, 4)
    return cells.reshape(*cells.shape[:3], -1)


def pixel_shuffle(x: Features) -> Features:
    """The inverse of `pixel_unshuffle`."""
    batch, height, width, channels = x.shape
    cells = x.reshape(batch, height, width, channels // 4, 2, 2)
    return cells.transpose(0, 1, 4, 2, 5, 3).reshape(batch, 2 * height, 2 * width, -1)


def pad_to_multiple(x: Features, multiple: int, mode: str, minimum: int = 1) -> Features:
    """Pads the bottom and the right. `mode` is one of `np.pad`'s."""
    extra = [max(side + -side % multiple, minimum) - side for side in x.shape[1:3]]
    return jnp.pad(x, ((0, 0), (0, extra[0]), (0, extra[1]), (0, 0)), mode) if any(extra) else x


def _cells(x: Features) -> Array:
    """Splits an image into 2×2 cells. An odd last row or column is dropped."""
    batch, rows, columns = x.shape[0], x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, -1)


def average_pool(x: Features) -> Features:
    return _cells(x).mean((2, 4))


def max_pool(x: Features) -> Features:
    return _cells(x).max((2, 4))


def space_to_depth(x: Features) -> Features:
    """As `pixel_unshuffle`, but ordered by offset first, so a pixel's channels stay together."""
    cells = _cells(x).swapaxes(2, 3)
    return cells.reshape(*cells.shape[:3], -1)


def depth_to_space(x: Features) -> Features:
    batch, height, width, _ = x.shape
    cells = x.reshape(batch, height, width, 2, 2, -1)
    return cells.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, -1)


def repeat_pixels(x: Features) -> Features:
    return x.repeat(2, 1).repeat(2, 2)


def resize(x: Features, height: int, width: int) -> Features:
    """Bilinear, with half-pixel centres and no antialiasing, as PyTorch's `interpolate`."""
    shape = x.shape[0], height, width, x.shape[-1]
    # Its matrix products are at the highest precision by default.
    return in_float32(jax.image.resize)(x, shape=shape, method="linear", antialias=False)


def spatial_mean(x: Features) -> Features:
    return x.mean((1, 2), keepdims=True)
