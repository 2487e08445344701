"""The two sides of a GAN's game, cut apart so that one backward pass serves both."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from dn50_jax.models.base import Images
from dn50_jax.models.discriminators import Discriminator

CRITERIA = {"logistic": optax.sigmoid_binary_cross_entropy, "least_squares": optax.squared_error}


def adversarial_losses(
    discriminator: Discriminator, criterion: str, output: Images, clean: Images
) -> tuple[Array, Array]:
    """The network's loss, and the discriminator's."""

    def error(logits: Array, *, is_clean: bool) -> Array:
        return CRITERIA[criterion](logits, jnp.full_like(logits, is_clean)).mean()

    fooling = error(jax.lax.stop_gradient(discriminator)(output), is_clean=True)
    on_output = error(discriminator(jax.lax.stop_gradient(output)), is_clean=False)
    return fooling, on_output + error(discriminator(clean), is_clean=True)
