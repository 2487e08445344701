"""What a run minimises."""

import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.models import Network
from dn50_jax.recipe import Supervised
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.losses import measure

Metrics = dict[str, Array]


def current_turn(objective: Supervised, step: int, steps: int) -> int:
    """Which of the objective's sums of losses counts at this step."""
    return step * objective.turns // steps % len(objective.losses)


def supervised_loss(
    network: Network, pairs: Pairs, objective: Supervised, turn: Array, key: Array
) -> tuple[Array, Metrics]:
    """Every term is measured in every turn, so that one program serves all and logs them all."""
    output = network(pairs.noisy, pairs.sigma, key)
    terms = {loss: measure(loss, output, pairs.clean) for sum_ in objective.losses for loss in sum_}
    totals = [sum(loss.weight * terms[loss] for loss in sum_) for sum_ in objective.losses]
    total = jnp.stack(totals)[turn]
    return total, {"loss": total} | {f"loss_{loss.kind}": term for loss, term in terms.items()}
