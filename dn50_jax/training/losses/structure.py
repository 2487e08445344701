"""SSIM and MS-SSIM on the device, as losses."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.resample import average_pool
from dn50_jax.metrics import SSIM_SIGMA, SSIM_WINDOW, ssim_factors
from dn50_jax.models.base import Images

# From the finest scale to the coarsest (Wang et al., 2003).
SCALE_WEIGHTS = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333])
# A negative similarity has no fractional power.
MIN_SIMILARITY = 1e-6


def ssim_loss(output: Images, target: Images) -> Array:
    luminance, structure = _factors(output, target)
    return 1 - (luminance * structure).mean()


def multiscale_ssim_loss(output: Images, target: Images) -> Array:
    """MS-SSIM over those of its five scales that fit SSIM's filter: all, from 176 pixels up."""
    weights = SCALE_WEIGHTS[: (min(output.shape[1:3]) // SSIM_WINDOW).bit_length()]
    similarity = jnp.ones(())
    for scale, weight in enumerate(weights / weights.sum(), 1):
        luminance, structure = _factors(output, target)
        mean = (luminance * structure if scale == len(weights) else structure).mean((1, 2))
        similarity *= jnp.maximum(mean, MIN_SIMILARITY) ** float(weight)
        output, target = average_pool(output), average_pool(target)
    return 1 - similarity.mean()


def _factors(output: Images, target: Images) -> tuple[Array, Array]:
    vertical, horizontal = map(_gaussian_matrix, output.shape[1:3])

    def local_mean(x: Images) -> Images:
        # Variances are small differences of these means, so they need full float32 precision.
        return jnp.einsum("yh,bhwc,xw->byxc", vertical, x, horizontal, precision="highest")

    return ssim_factors(output, target, local_mean)


def _gaussian_matrix(side: int) -> Array:
    """A matrix that applies SSIM's Gaussian filter along one axis, without padding."""
    reach = SSIM_WINDOW // 2
    offsets = jnp.arange(side) - jnp.arange(reach, side - reach)[:, None]
    weights = jnp.exp(-(offsets**2) / (2 * SSIM_SIGMA**2)) * (jnp.abs(offsets) <= reach)
    return weights / weights.sum(1, keepdims=True)
