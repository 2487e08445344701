"""What every objective has in common."""

from typing import Any, NamedTuple

from jaxtyping import Array, ArrayLike

from dn50_jax.models import Network
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.losses.perceptual import Classifiers
from dn50_jax.training.parameters import Parameters

type Metrics = dict[str, Array]


class Context(NamedTuple):
    # The index of the entry of `Supervised.losses` that this step minimises.
    turn: ArrayLike
    key: Array
    classifiers: Classifiers
    # The objective's own parameters, such as a discriminator's.
    parameters: Parameters


class Objective:
    """What a run minimises. Most subclasses override only `examples` and `loss`."""

    # The range of σ that the network is trained on, if it is not that of the run's data.
    sigma_range: tuple[float, float] | None = None
    # Whether the loss is not a mean over patches, so that one microbatch cannot compute it alone.
    needs_whole_batch = False

    def turn(self, step: int, steps: int) -> int:
        return 0

    def examples(self, pairs: Pairs, key: Array) -> Any:
        """The inputs of `loss`, as arrays with a row for each patch.

        They are drawn for the whole batch, so they do not depend on the number of devices.
        """
        raise NotImplementedError

    def loss(self, network: Network, examples: Any, context: Context) -> Metrics:
        """The network's loss under the name `loss`, and whatever else is to be logged."""
        raise NotImplementedError

    def minimized(self, network: Network, examples: Any, context: Context) -> tuple[Array, Metrics]:
        """The value whose gradient trains the network and the objective's own parameters."""
        metrics = self.loss(network, examples, context)
        return metrics["loss"], metrics

    # The next two methods serve an objective that needs the whole batch, but gets microbatches.

    def outputs(self, network: Network, examples: Any, context: Context) -> Any:
        """What the objective needs from each patch, computed in a first pass without gradients."""
        raise NotImplementedError

    def with_whole_batch(self, examples: Any, outputs: Any) -> Any:
        """The examples, with what each patch needs to know about the rest of the batch."""
        raise NotImplementedError

    # The remaining methods are for an objective that has parameters of its own.

    def declared(self) -> Parameters:
        """The shapes of the objective's parameters."""
        return {}

    def initialized(self, seed: int) -> Parameters:
        return {}

    def new_state(self, parameters: Parameters) -> dict[str, Any]:
        """The state that the objective keeps between steps. Its keys become checkpoint prefixes."""
        return {}

    def parameters_in(self, state: dict[str, Any]) -> Parameters:
        return {}

    def updated(
        self, state: dict[str, Any], gradients: Parameters, rate: ArrayLike
    ) -> dict[str, Any]:
        """The state after one update. `rate` is the denoiser's learning rate at this step."""
        return state
