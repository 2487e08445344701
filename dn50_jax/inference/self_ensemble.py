"""Averages a network over the rotations and mirror images of its input."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from dn50_jax.models.base import Images

# Each symmetry of a square: whether it transposes, then which axes it reverses.
ROTATIONS = ((False, ()), (False, (1, 2)), (True, (1,)), (True, (2,)))
MIRRORS = ((False, (1,)), (False, (2,)), (True, ()), (True, (1, 2)))


def self_ensemble(
    denoise: Callable[[Images], Images], x: Images, views: int, views_at_once: int
) -> Images:
    """Averages `denoise` over 1, 4 or 8 views of x, running at most `views_at_once` at a time."""
    if views == 1:
        return denoise(x)
    symmetries = (ROTATIONS + MIRRORS)[:views]
    inputs = [jnp.flip(x.swapaxes(1, 2) if swap else x, axes) for swap, axes in symmetries]
    total = jnp.zeros_like(x)
    # An oblong tile has views of two shapes.
    for shape in dict.fromkeys(view.shape for view in inputs):
        chosen = [index for index, view in enumerate(inputs) if view.shape == shape]
        stacked = jnp.stack([inputs[index] for index in chosen])
        outputs = jax.lax.map(denoise, stacked, batch_size=min(views_at_once, len(chosen)))
        for index, output in zip(chosen, outputs, strict=True):
            swap, axes = symmetries[index]
            total += jnp.flip(output, axes).swapaxes(1, 2) if swap else jnp.flip(output, axes)
    return total / views
