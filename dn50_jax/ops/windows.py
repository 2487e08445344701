"""The geometry of window attention: cutting, relative positions and the shift's mask."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Features

type Windows = Float[Array, "windows tokens channels"]
# What Swin adds to the logits of pixels that a shift brought together from opposite edges.
MASK_PENALTY = -100.0


def partition(x: Any, window: int) -> Windows:
    batch, height, width, channels = x.shape
    cells = x.reshape(batch, height // window, window, width // window, window, channels)
    return cells.swapaxes(2, 3).reshape(-1, window * window, channels)


def reassemble(windows: Windows, window: int, height: int, width: int) -> Features:
    cells = windows.reshape(
        -1, height // window, width // window, window, window, windows.shape[-1]
    )
    return cells.swapaxes(2, 3).reshape(cells.shape[0], height, width, -1)


def widened_windows(x: Features, window: int, size: int) -> Windows:
    """The `size`-wide surroundings of each window, with zeros beyond the image."""
    margin = (size - window) // 2
    padded = jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    rows, columns = (np.arange(0, side, window)[:, None] + np.arange(size) for side in x.shape[1:3])
    return padded[:, rows][:, :, :, columns].swapaxes(2, 3).reshape(-1, size * size, x.shape[-1])


def offsets(first: int, second: int) -> np.ndarray:
    """(dy, dx) from each pixel of a square of side `second` to each of one of side `first`."""
    a, b = (np.indices((side, side)).reshape(2, -1) for side in (first, second))
    return a[:, :, None] - b[:, None, :]


def relative_index(window: int) -> np.ndarray:
    """The row of the bias table for each query and key."""
    dy, dx = offsets(window, window) + window - 1
    return dy * (2 * window - 1) + dx


def shift_pixels(height: int, width: int, window: int, shift: Any) -> Array:
    """For each token of a rolled map, the number of the pixel that it came from."""
    rows, columns = ((jnp.arange(side) + shift) % side for side in (height, width))
    return partition((rows[:, None] * width + columns)[None, :, :, None], window)[..., 0]


def shift_labels(height: int, width: int, window: int, shift: Any) -> Array:
    """A label for each token of a rolled map. Tokens that came from opposite edges differ."""
    rows, columns = (jnp.arange(side) >= side - shift for side in (height, width))
    return partition((2 * rows[:, None] + columns)[None, :, :, None], window)[..., 0]


def stored_mask(side: int, window: int) -> np.ndarray:
    """The mask that PyTorch's Swin keeps for its training size."""
    labels = np.asarray(shift_labels(side, side, window, window // 2))
    return np.where(labels[:, :, None] == labels[:, None, :], 0, MASK_PENALTY).astype(np.float32)
