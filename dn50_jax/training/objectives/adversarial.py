"""Supervised training against a discriminator, which this objective keeps and trains."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from dn50_jax import recipe
from dn50_jax.layers.parameters import initialize
from dn50_jax.models.base import Images, Network
from dn50_jax.models.discriminators import DISCRIMINATORS, Discriminator
from dn50_jax.training.objectives.base import Context, Metrics
from dn50_jax.training.objectives.supervised import Examples, ExtraTerm, Supervised
from dn50_jax.training.optimizers import make_optimizer
from dn50_jax.training.parameters import Parameters, by_name, with_parameters

CRITERIA = {"logistic": optax.sigmoid_binary_cross_entropy, "least_squares": optax.squared_error}


class Adversarial(Supervised):
    def __init__(
        self, settings: recipe.Supervised, extra: ExtraTerm | None, optimizer: recipe.Optimizer
    ) -> None:
        super().__init__(settings, extra)
        assert settings.adversary
        self._adversary = adversary = settings.adversary
        self._discriminator = DISCRIMINATORS[adversary.discriminator](adversary.width)
        self._optimizer = make_optimizer(optimizer, self._discriminator)

    def score(
        self, network: Network, images: list[Images], examples: Examples, context: Context
    ) -> Metrics:
        discriminator = with_parameters(self._discriminator, context.parameters)
        discriminator.set_mode(**vars(network.mode))
        metrics = super().score(network, images, examples, context)
        metrics["loss_adversarial"], metrics["discriminator_loss"] = adversarial_losses(
            discriminator, self._adversary.criterion, images[-1], examples.pairs.clean
        )
        metrics["loss"] += self._adversary.weight * metrics["loss_adversarial"]
        return metrics

    def minimized(self, network: Network, examples: Any, context: Context) -> tuple[Array, Metrics]:
        loss, metrics = super().minimized(network, examples, context)
        return loss + metrics["discriminator_loss"], metrics

    def declared(self) -> Parameters:
        return by_name(self._discriminator)

    def initialized(self, seed: int) -> Parameters:
        initialize(fresh := copy.deepcopy(self._discriminator), seed)
        return by_name(fresh)

    def new_state(self, parameters: Parameters) -> dict[str, Any]:
        moments = self._optimizer.init(parameters)
        return {"discriminator": parameters, "discriminator_moments": moments}

    def parameters_in(self, state: dict[str, Any]) -> Parameters:
        return state["discriminator"]

    def updated(
        self, state: dict[str, Any], gradients: Parameters, rate: ArrayLike
    ) -> dict[str, Any]:
        parameters, moments = state["discriminator"], state["discriminator_moments"]
        updates, moments = self._optimizer.update(gradients, moments, parameters)
        parameters = optax.tree.add_scale(parameters, rate * self._adversary.rate_share, updates)
        return {"discriminator": parameters, "discriminator_moments": moments}


def adversarial_losses(
    discriminator: Discriminator, criterion: str, output: Images, clean: Images
) -> tuple[Array, Array]:
    """The denoiser's loss and the discriminator's.

    Each stops the gradient to the other's parameters, so one backward pass serves both.
    """

    def error(logits: Array, *, is_clean: bool) -> Array:
        logits = logits.astype(jnp.float32)
        return CRITERIA[criterion](logits, jnp.full_like(logits, is_clean)).mean()

    fooling = error(jax.lax.stop_gradient(discriminator)(output), is_clean=True)
    on_output = error(discriminator(jax.lax.stop_gradient(output)), is_clean=False)
    return fooling, on_output + error(discriminator(clean), is_clean=True)
