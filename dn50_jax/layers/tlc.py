"""Test-time local statistics (Chu et al., 2022): windows where training saw whole patches."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from dn50_jax.layers.base import Features

# Local statistics pay off on a tile that is well beyond their window.
WINDOWS_PER_TILE = 2


def box_mean(x: Features, window: int) -> Features:
    """The mean of the window around each pixel. Near an edge the window stays inside."""
    # Running sums of centred values stay small, and so keep their precision.
    center = x.mean((1, 2), keepdims=True)
    x = x - center
    for axis in (1, 2):
        side = x.shape[axis]
        size = min(window, side)
        starts = np.clip(np.arange(side) - (size - 1) // 2, 0, side - size)
        running = jnp.cumulative_sum(x, axis=axis, include_initial=True)
        x = (running.take(starts + size, axis) - running.take(starts, axis)) / size
    return x + center


def over_windows(apply: Callable[..., Features], maps: Sequence[Features], window: int) -> Features:
    """Applies a function to evenly spread windows of the maps, and averages where they overlap."""
    shape = maps[0].shape
    regions = [
        np.s_[:, rows, columns]
        for rows, columns in itertools.product(*(_spread(side, window) for side in shape[1:3]))
    ]
    results = apply(*(jnp.concatenate([x[region] for region in regions]) for x in maps))
    total, count = jnp.zeros(shape), jnp.zeros((1, *shape[1:3], 1))
    for region, result in zip(regions, jnp.split(results, len(regions)), strict=True):
        total, count = total.at[region].add(result), count.at[region].add(1)
    return total / count


def _spread(side: int, window: int) -> list[slice]:
    if side <= window:
        return [slice(0, side)]
    step = math.ceil((side - window) / (math.ceil(side / window) - 1))
    return [
        slice(start, start + window) for start in (*range(0, side - window, step), side - window)
    ]


def window_at_level(window: int | None, level: int) -> int | None:
    return window and max(1, window >> level)
