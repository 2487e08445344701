"""SSIM on the device, for use as a loss."""

import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.metrics import SSIM_SIGMA, SSIM_WINDOW, ssim_map
from dn50_jax.models.base import Images


def structural_similarity(output: Images, target: Images) -> Array:
    vertical, horizontal = map(_windows, output.shape[1:3])

    def local_mean(x: Images) -> Images:
        # Variances are small differences of these means, so they need all of float32.
        return jnp.einsum("yh,bhwc,xw->byxc", vertical, x, horizontal, precision="highest")

    return ssim_map(output, target, local_mean).mean()


def _windows(side: int) -> Array:
    """A Gaussian window at each valid position, as the rows of a matrix."""
    reach = SSIM_WINDOW // 2
    offsets = jnp.arange(side) - jnp.arange(reach, side - reach)[:, None]
    weights = jnp.exp(-(offsets**2) / (2 * SSIM_SIGMA**2)) * (jnp.abs(offsets) <= reach)
    return weights / weights.sum(1, keepdims=True)
