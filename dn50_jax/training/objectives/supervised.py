"""Compares the output with the clean patch, and may add an adversary and a diffusion module."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax import recipe
from dn50_jax.models.base import Images
from dn50_jax.models.discriminators import DISCRIMINATORS
from dn50_jax.models.optimaldiff import DIFFUSION_BETAS
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.losses import measure
from dn50_jax.training.objectives.adversarial import adversarial_losses
from dn50_jax.training.objectives.base import Context, Metrics, Objective


class Examples(NamedTuple):
    pairs: Pairs
    # For the diffusion module: each patch's β, and the noise that it is to find.
    beta: Array
    draws: Images


class Supervised(Objective):
    def __init__(self, settings: recipe.Supervised) -> None:
        self.settings = settings
        if adversary := settings.adversary:
            self.discriminator = DISCRIMINATORS[adversary.discriminator](adversary.width)
            self.discriminator_rate_share = adversary.rate_share

    def turn(self, step: int, steps: int) -> int:
        """Which sum of losses counts at this step."""
        sums = len(self.settings.losses)
        return step * max(self.settings.turns, sums) // steps % sums

    def examples(self, pairs: Pairs, key: Array) -> Examples:
        step_key, noise_key = jax.random.split(key)
        beta = jax.random.choice(step_key, DIFFUSION_BETAS, (len(pairs.noisy), 1, 1, 1))
        return Examples(pairs, beta, jax.random.normal(noise_key, pairs.noisy.shape))

    def loss(self, network: Any, examples: Examples, context: Context) -> Metrics:
        """Every term is measured in every turn, so one program serves all and logs them all."""
        settings, (noisy, clean, sigma) = self.settings, examples.pairs
        *earlier, output = network.stages(noisy, sigma, context.key)
        images = [*earlier, output] if settings.every_stage else [output]
        terms = {
            loss: jnp.stack([measure(loss, x, clean, context.classifiers) for x in images]).sum()
            for loss in dict.fromkeys(loss for sum_ in settings.losses for loss in sum_)
        }
        totals = [sum(loss.weight * terms[loss] for loss in sum_) for sum_ in settings.losses]
        total = jnp.stack(totals)[context.turn]
        metrics = {f"loss_{loss.kind}": term for loss, term in terms.items()}

        if settings.diffusion:
            diffused = (
                jnp.sqrt(1 - examples.beta) * output + jnp.sqrt(examples.beta) * examples.draws
            )
            error = network.predict_noise(diffused, noisy) - examples.draws
            metrics["loss_diffusion"] = jnp.square(error).mean()
            total += settings.diffusion * metrics["loss_diffusion"]
        if settings.adversary and context.discriminator:
            metrics["loss_adversarial"], metrics["discriminator_loss"] = adversarial_losses(
                context.discriminator, settings.adversary.criterion, output, clean
            )
            total += settings.adversary.weight * metrics["loss_adversarial"]
        return metrics | {"loss": total}
