"""Runs a batch as microbatches, here called parts: one or more on each device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from dn50_jax.sharding import BATCH_AXIS, COPIED, SPLIT, on_each_device
from dn50_jax.training.objectives import Metrics

# A function of the trainable parameters, the inputs that all microbatches share, and one
# microbatch's examples and key.
type OfPart = Callable[[Any, Any, Any, Array], Any]


def even_parts(patches: int, at_least: int) -> int:
    """The fewest equal microbatches, from `at_least` up, or else one for each patch."""
    return next((parts for parts in range(at_least, patches) if patches % parts == 0), patches)


@dataclasses.dataclass(frozen=True)
class Parts:
    mesh: Mesh
    per_device: int
    # A microbatch's key depends only on this one and its position, so that two passes agree.
    key: Array

    @property
    def count(self) -> int:
        return self.mesh.size * self.per_device

    def joined(self, function: OfPart, learners: Any, shared: Any, examples: Any) -> Any:
        """Runs `function` on every microbatch, and joins the results along the batch axis."""

        def on_device(learners: Any, shared: Any, examples: Any, key: Array) -> Any:
            parts = self._split(examples, key)
            results = jax.lax.map(lambda part: function(learners, shared, *part), parts)
            return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), results)

        return self._spread(on_device, SPLIT)(learners, shared, examples, self.key)

    def mean_gradients(
        self, loss: OfPart, learners: Any, shared: Any, examples: Any
    ) -> tuple[Any, Metrics]:
        """The mean gradients and metrics of `loss`. The devices communicate once, at the end."""
        gradients = jax.grad(loss, has_aux=True)

        def on_device(learners: Any, shared: Any, examples: Any, key: Array) -> Any:
            def accumulate(total: Any, part: tuple[Any, Array]) -> tuple[Any, Metrics]:
                own, metrics = gradients(learners, shared, *part)
                return optax.tree.add_scale(total, 1 / self.per_device, own), metrics

            parts = self._split(examples, key)
            if self.per_device == 1:
                means = gradients(learners, shared, *jax.tree.map(lambda x: x[0], parts))
            else:
                total, metrics = jax.lax.scan(accumulate, optax.tree.zeros_like(learners), parts)
                means = total, jax.tree.map(jnp.mean, metrics)
            # On a single device, pmean would only copy the arrays.
            return jax.lax.pmean(means, BATCH_AXIS) if self.mesh.size > 1 else means

        return self._spread(on_device, COPIED)(learners, shared, examples, self.key)

    def _spread(self, function: OfPart, output: jax.sharding.PartitionSpec) -> OfPart:
        return on_each_device(function, self.mesh, (COPIED, COPIED, SPLIT, COPIED), output)

    def _split(self, examples: Any, key: Array) -> tuple[Any, Array]:
        """A device's examples and keys, with a new first axis for its microbatches."""
        key = jax.random.fold_in(key, jax.lax.axis_index(BATCH_AXIS))
        keys = jax.random.split(key, self.per_device) if self.per_device > 1 else key[None]
        return jax.tree.map(lambda x: x.reshape(self.per_device, -1, *x.shape[1:]), examples), keys
