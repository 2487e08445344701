"""The losses that a recipe can name. Each is a mean over the batch."""

import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.models.base import Images
from dn50_jax.recipe import Loss
from dn50_jax.training.structure import structural_similarity
from dn50_jax.training.wavelet import wavelet_loss


def measure(loss: Loss, output: Images, target: Images) -> Array:
    """The loss, before its weight."""
    error = output - target
    match loss.kind:
        case "l1":
            return jnp.abs(error).mean()
        case "l2":
            return jnp.square(error).mean()
        case "psnr":
            return 10 * jnp.log10(jnp.square(error).mean((1, 2, 3)) + loss.epsilon).mean()
        case "ssim":
            return 1 - structural_similarity(output, target)
        case "wavelet":
            return wavelet_loss(output, target)
