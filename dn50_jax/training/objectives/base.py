"""What every objective has in common."""

from typing import Any, NamedTuple

from jaxtyping import Array, ArrayLike

from dn50_jax.models import Network
from dn50_jax.models.discriminators import Discriminator
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.losses.perceptual import Classifiers

Metrics = dict[str, Array]


class Context(NamedTuple):
    turn: ArrayLike
    key: Array
    classifiers: Classifiers
    discriminator: Discriminator | None


class Objective:
    """What a run minimises."""

    # A second network that the objective trains. It is checkpointed, but not exported.
    discriminator: Discriminator | None = None
    discriminator_rate_share = 1.0
    # The σ that the network learns, where that is not the σ of the run's data.
    sigma_range: tuple[float, float] | None = None

    def turn(self, step: int, steps: int) -> int:
        return 0

    def examples(self, pairs: Pairs, key: Array) -> Any:
        """All that `loss` is handed, as arrays with a row for each patch.

        They are drawn for the whole batch, so they do not depend on the number of devices.
        """
        raise NotImplementedError

    def loss(self, network: Network, examples: Any, context: Context) -> Metrics:
        """`loss` trains the network, and `discriminator_loss` the discriminator alone."""
        raise NotImplementedError
