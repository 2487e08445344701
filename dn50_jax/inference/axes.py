"""Splits a batch, a stack or a many-channel array into single pictures."""

from collections.abc import Iterator

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.inference.preparation import Noisy, find_real_share, surveyed
from dn50_jax.pixels import as_samples, split_alpha
from dn50_jax.value_range import find_range

# Along these axes, each picture or channel gets its own value range. Along any other axis, the
# planes form a stack and share one.
SEPARATE = "NC"
# The axes within one picture: rows, columns, and a pixel's samples (grey or RGB, and any alpha).
PICTURE = "YXS"
MAX_SAMPLES = 4
# A last axis that is longer than this is taken for columns, not channels.
MAX_GUESSED_CHANNELS = 16


def guess_axes(shape: tuple[int, ...]) -> str:
    match shape:
        case (_, _):
            return "YX"
        case (_, _, last) if last <= MAX_SAMPLES:
            return "YXS"
        case (first, middle, last) if first <= last or middle == last:
            return "ZYX"
        case (_, _, last) if last <= MAX_GUESSED_CHANNELS:
            return "YXC"
        case (_, _, _, last) if last <= MAX_SAMPLES:
            return "NYXS"
        case (_, _, _, last):
            return "NYXC" if last <= MAX_GUESSED_CHANNELS else "ZCYX"
    raise UserError(f"expected pictures, got shape {shape}; name its axes, as with axes='ZYX'")


def arranged(array: np.ndarray, axes: str) -> np.ndarray:
    """A view with the axes in order: `SEPARATE` ones, a stack's, and then `PICTURE` ones."""
    if not (len(axes) == len(set(axes)) == array.ndim and {*"YX"} <= {*axes} and axes.isupper()):
        raise UserError(
            f"expected a different capital for each axis of {array.shape}, "
            f"with Y and X among them, got {axes!r}"
        )
    stack = [axis for axis in axes if axis not in SEPARATE + PICTURE]
    return array.transpose([axes.index(a) for a in (*SEPARATE, *stack, *PICTURE) if a in axes])


def pictures_of(
    array: np.ndarray, axes: str, value_range: tuple[float, float] | None
) -> Iterator[Noisy]:
    """Yields the pictures of an `arranged` array, tagged with their indices.

    The planes of a stack share one value range and one diagnosis of their noise.
    """
    separate, picture = (sum(axis in axes for axis in kind) for kind in (SEPARATE, PICTURE))
    for group in np.ndindex(array.shape[:separate]):
        indices = [group + plane for plane in np.ndindex(array.shape[separate:-picture])]
        colors = (split_alpha(np.atleast_3d(as_samples(array[index])))[0] for index in indices)
        shared, real_share = value_range, None
        if len(indices) > 1:
            shared = value_range or find_range(colors)
            real_share = find_real_share([array[index] for index in surveyed(indices)], shared)
        yield from (Noisy(array[index], None, shared, index, real_share) for index in indices)
