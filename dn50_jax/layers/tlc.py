"""Test-time local statistics, or TLC (Chu et al., 2022).

A network that pools over a whole training patch pools over regions of about that size at inference.
A region is a square, given by its side. Configs call that side `tlc_window`, as the paper does.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from dn50_jax.layers.base import Features
from dn50_jax.ops.float32 import in_float32

# Local statistics help only on a tile that is much larger than a region.
REGIONS_PER_TILE = 2


@in_float32
def box_mean(x: Features, *, region: int) -> Features:
    """The mean of the region around each pixel.

    Near an edge, the region is moved inside the image.
    """
    # Running sums of centred values stay small, and so keep their precision.
    center = x.mean((1, 2), keepdims=True)
    x = x - center
    for axis in (1, 2):
        side = x.shape[axis]
        size = min(region, side)
        starts = np.clip(np.arange(side) - (size - 1) // 2, 0, side - size)
        running = jnp.cumulative_sum(x, axis=axis, include_initial=True)
        x = (running.take(starts + size, axis) - running.take(starts, axis)) / size
    return x + center


def over_regions(apply: Callable[..., Features], maps: Sequence[Features], region: int) -> Features:
    """Applies a function to evenly spread regions of the maps, and averages where they overlap."""
    shape = maps[0].shape
    places = [
        np.s_[:, rows, columns]
        for rows, columns in itertools.product(*(_spread(side, region) for side in shape[1:3]))
    ]
    results = apply(*(jnp.concatenate([x[place] for place in places]) for x in maps))
    total, count = jnp.zeros(shape), jnp.zeros((1, *shape[1:3], 1))
    for place, result in zip(places, jnp.split(results, len(places)), strict=True):
        total, count = total.at[place].add(result), count.at[place].add(1)
    return (total / count).astype(results.dtype)


def _spread(side: int, region: int) -> list[slice]:
    if side <= region:
        return [slice(0, side)]
    step = math.ceil((side - region) / (math.ceil(side / region) - 1))
    return [
        slice(start, start + region) for start in (*range(0, side - region, step), side - region)
    ]


def region_at_level(region: int | None, level: int) -> int | None:
    return region and max(1, region >> level)
