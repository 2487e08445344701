"""Compares the output with the clean patch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax import recipe
from dn50_jax.models.base import Images, Network
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.losses import OF_WHOLE_BATCH, measure
from dn50_jax.training.losses.perceptual import Classifiers
from dn50_jax.training.objectives.base import Context, Metrics, Objective


class Tangent(NamedTuple):
    """A whole-batch loss, linearised at the current outputs, which makes it a mean over patches."""

    value: Float[Array, "batch"]
    # Its gradient with respect to each of the scored images, times the batch size.
    slopes: list[Images]

    def at(self, images: Sequence[Images]) -> Array:
        """The loss's value for the whole batch, with the right gradient for these patches."""
        pairs = zip(self.slopes, images, strict=True)
        changes = sum((slope * (x - jax.lax.stop_gradient(x))).sum((1, 2, 3)) for slope, x in pairs)
        return (self.value + changes).mean()


class Examples(NamedTuple):
    pairs: Pairs
    # The random values that the `ExtraTerm` has drawn.
    draws: Any = None
    # One for each whole-batch loss, when the batch is split into microbatches.
    tangents: tuple[Tangent, ...] = ()


class ExtraTerm(Protocol):
    """A loss that is particular to one network."""

    name: str
    weight: float

    def draw(self, pairs: Pairs, key: Array) -> Any: ...

    def __call__(self, network: Any, noisy: Images, output: Images, draws: Any) -> Array: ...


class Supervised(Objective):
    def __init__(self, settings: recipe.Supervised, extra: ExtraTerm | None = None) -> None:
        self.settings, self._extra = settings, extra
        self._losses = list(dict.fromkeys(loss for terms in settings.losses for loss in terms))
        self._of_whole_batch = [loss for loss in self._losses if loss.kind in OF_WHOLE_BATCH]
        self.needs_whole_batch = bool(self._of_whole_batch)

    def turn(self, step: int, steps: int) -> int:
        sums = len(self.settings.losses)
        return step * max(self.settings.turns, sums) // steps % sums

    def examples(self, pairs: Pairs, key: Array) -> Examples:
        return Examples(pairs, self._extra and self._extra.draw(pairs, key))

    def outputs(self, network: Network, examples: Examples, context: Context) -> list[Images]:
        """The images that the losses apply to. The last is the network's result."""
        *earlier, output = network.stages(examples.pairs.noisy, examples.pairs.sigma, context.key)
        return [*earlier, output] if self.settings.every_stage else [output]

    def with_whole_batch(self, examples: Examples, outputs: list[Images]) -> Examples:
        clean, tangents = examples.pairs.clean, []
        for loss in self._of_whole_batch:
            value, slopes = jax.value_and_grad(_summed)(outputs, loss, clean, {})
            tangents.append(Tangent(jnp.full(len(clean), value), [len(clean) * x for x in slopes]))
        return examples._replace(tangents=tuple(tangents))

    def loss(self, network: Network, examples: Examples, context: Context) -> Metrics:
        return self.score(network, self.outputs(network, examples, context), examples, context)

    def score(
        self, network: Network, images: list[Images], examples: Examples, context: Context
    ) -> Metrics:
        """Computes every loss at every step, so that one program serves, and logs them all."""
        pairs, classifiers = examples.pairs, context.classifiers
        tangents = dict(zip(self._of_whole_batch, examples.tangents, strict=False))
        terms = {loss: tangent.at(images) for loss, tangent in tangents.items()}
        for loss in self._losses:
            if loss not in terms:
                terms[loss] = _summed(images, loss, pairs.clean, classifiers)
        totals = [sum(loss.weight * terms[loss] for loss in sum_) for sum_ in self.settings.losses]
        metrics = {f"loss_{loss.kind}": term for loss, term in terms.items()}
        metrics["loss"] = jnp.stack(totals)[context.turn]
        if extra := self._extra:
            metrics[f"loss_{extra.name}"] = extra(network, pairs.noisy, images[-1], examples.draws)
            metrics["loss"] += extra.weight * metrics[f"loss_{extra.name}"]
        return metrics


def _summed(
    images: list[Images], loss: recipe.Loss, clean: Images, classifiers: Classifiers
) -> Array:
    return jnp.stack([measure(loss, x, clean, classifiers) for x in images]).sum()
