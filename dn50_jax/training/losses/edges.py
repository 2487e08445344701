"""Losses that stress edges and fine detail. Their filters are linear, so they filter the error."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.models.base import Images

SMOOTH, DIFFERENCE = np.array([1.0, 2, 1]), np.array([-1.0, 0, 1])
EDGE_GAIN = 4
# A Gaussian kernel of five taps, with σ = 1.
BLUR = np.exp(-0.5 * np.arange(-2, 3) ** 2)


def sobel_loss(output: Images, target: Images) -> Array:
    return jnp.abs(_sobel(output - target)).mean()


def gradient_weighted_loss(output: Images, target: Images) -> Array:
    error = output - target
    across, down = 1 + EDGE_GAIN * jnp.abs(_sobel(_padded(error, 1, "constant")))
    return (across * down * jnp.abs(error)).mean()


def high_frequency_loss(output: Images, target: Images) -> Array:
    error, taps = output - target, BLUR / BLUR.sum()
    return jnp.abs(error - _filtered(_padded(error, 2, "reflect"), taps, taps)).mean()


def _sobel(x: Images) -> Array:
    return jnp.stack([_filtered(x, SMOOTH, DIFFERENCE), _filtered(x, DIFFERENCE, SMOOTH)])


def _filtered(x: Images, vertical: np.ndarray, horizontal: np.ndarray) -> Images:
    """Applies a separable filter, without padding."""
    height, width = x.shape[1] - len(vertical) + 1, x.shape[2] - len(horizontal) + 1
    x = sum(float(tap) * x[:, at : at + height] for at, tap in enumerate(vertical))  # type: ignore[assignment]
    return sum(float(tap) * x[:, :, at : at + width] for at, tap in enumerate(horizontal))  # type: ignore[return-value]


def _padded(x: Images, margin: int, mode: str) -> Images:
    return jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode)
