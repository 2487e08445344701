"""Counts the FLOP of training a recipe, and scales its steps to a FLOP budget."""

import statistics
from collections.abc import Mapping
from dataclasses import replace

import jax

from dn50_jax.errors import UserError
from dn50_jax.models import Config
from dn50_jax.models.cost import count_products
from dn50_jax.recipe import Phase, Recipe, Run
from dn50_jax.training.step import MemorySettings
from dn50_jax.training.tracing import abstract_step, program_key, stepper_for

# Steps are counted in 32 bits.
MAX_STEPS = 2**31


class Arithmetic:
    """Counts the FLOP in the matrix products and convolutions, forward and backward.

    Losses and discriminators count. The optimiser and whatever `remat` repeats do not, so the count
    is the same on all hardware.
    """

    def __init__(self, configs: Mapping[str, Config], known: dict[str, int]) -> None:
        """`known` caches the counts, by run and patch size. New counts are added to it."""
        self._configs, self._known = configs, known
        self._by_program: dict[tuple[str, int], int] = {}

    def of_step(self, run: Run, phase: Phase) -> float:
        return phase.batch * statistics.mean(self._of_patch(run, side) for side in phase.patches)

    def of_run(self, run: Run) -> float:
        return sum(phase.steps * self.of_step(run, phase) for phase in run.phases)

    def _of_patch(self, run: Run, side: int) -> int:
        name, config = f"{run.name} {side}", self._configs[run.name]
        if name not in self._known:
            key = program_key(run, config), side
            self._by_program[key] = self._by_program.get(key) or _count(run, config, side)
            self._known[name] = self._by_program[key]
        return self._known[name]


def _count(run: Run, config: Config, side: int) -> int:
    # The reference forms of the ops, because the faster ones rearrange, pad or repeat work.
    stepper = stepper_for(replace(run, precision="float32"), config, "reference")
    arguments = abstract_step(stepper, 1, side, MemorySettings())
    return 2 * count_products(jax.make_jaxpr(stepper.gradients)(*arguments).jaxpr)


def within_budget(recipe: Recipe, arithmetic: Arithmetic) -> Recipe:
    """Scales every phase's steps by one factor, to meet the budget.

    Schedules are fractions of a run, so they scale too.
    """
    if recipe.budget is None:
        return recipe
    if not (total := sum(map(arithmetic.of_run, recipe.runs))):
        raise UserError("the recipe trains nothing, so it cannot spend a budget")
    factor = recipe.budget / total
    least = total / min(phase.steps for run in recipe.runs for phase in run.phases)
    most = total * MAX_STEPS / max(run.steps for run in recipe.runs)
    if not least <= recipe.budget < most:
        raise UserError(
            f"a budget of {recipe.budget:.3g} FLOP is out of this recipe's range; it takes "
            f"{total:.3g} as it is, and can be scaled from {least:.3g} to {most:.3g}"
        )

    def scaled(run: Run) -> Run:
        phases = (replace(phase, steps=round(phase.steps * factor)) for phase in run.phases)
        return replace(run, phases=tuple(phases))

    return replace(recipe, runs=tuple(map(scaled, recipe.runs)))
