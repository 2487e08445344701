"""The losses that a recipe can name. Most are means over the patches of a batch."""

from collections.abc import Callable

import jax.numpy as jnp
import optax
from jaxtyping import Array

from dn50_jax.models.base import Images
from dn50_jax.recipe import Loss
from dn50_jax.training.losses import color, edges, structure
from dn50_jax.training.losses.perceptual import Classifiers, perceptual_loss
from dn50_jax.training.losses.transport import sinkhorn_divergence
from dn50_jax.training.losses.wavelet import wavelet_loss

CHARBONNIER_FLOOR = 1e-6
# The `batch_psnr` loss is this minus the batch's PSNR.
TARGET_DB = 40
# These are not means over patches, so they need the whole batch at once.
OF_WHOLE_BATCH = {"batch_psnr", "histogram", "sinkhorn"}

_OF_TWO_BATCHES: dict[str, Callable[[Images, Images], Array]] = {
    "l1": lambda output, target: jnp.abs(output - target).mean(),
    "l2": lambda output, target: jnp.square(output - target).mean(),
    "smooth_l1": lambda output, target: optax.huber_loss(output, target).mean(),
    "charbonnier": lambda output, target: jnp.sqrt(
        (output - target) ** 2 + CHARBONNIER_FLOOR
    ).mean(),
    "brightness": color.brightness_loss,
    "histogram": color.histogram_loss,
    "luma_chroma": color.luma_chroma_loss,
    "sobel": edges.sobel_loss,
    "gradient_weighted": edges.gradient_weighted_loss,
    "high_frequency": edges.high_frequency_loss,
    "wavelet": wavelet_loss,
    "ssim": structure.ssim_loss,
    "ms_ssim": structure.multiscale_ssim_loss,
    "sinkhorn": lambda output, target: sinkhorn_divergence(output, target) / target[0].size,
}


def measure(loss: Loss, output: Images, target: Images, classifiers: Classifiers) -> Array:
    """The value of one loss, before it is multiplied by its weight."""
    if loss.is_perceptual:
        return perceptual_loss(loss.kind, classifiers, output, target)
    if loss.kind == "psnr":
        return 10 * jnp.log10(jnp.square(output - target).mean((1, 2, 3)) + loss.epsilon).mean()
    if loss.kind == "batch_psnr":
        return TARGET_DB + 10 * jnp.log10(jnp.square(output - target).mean() + loss.epsilon)
    return _OF_TWO_BATCHES[loss.kind](output, target)
