"""Makes a recipe's runs longer, so that finished ones continue."""

from collections.abc import Mapping
from dataclasses import replace

from dn50_jax.errors import UserError
from dn50_jax.recipe import Recipe, Run


def extended(recipe: Recipe) -> Recipe:
    """Applies `recipe.extend`. The phases' epochs must already have been turned into steps."""
    if recipe.extend and not recipe.runs:
        raise UserError("this recipe trains nothing, so it cannot be extended")
    added = {run.name: recipe.extend for run in _last_runs(recipe)}
    return replace(lengthened(recipe, added), extend=0)


def lengthened(recipe: Recipe, added: Mapping[str, int]) -> Recipe:
    """Adds steps to the last phase of each named run."""

    def longer(run: Run) -> Run:
        *earlier, last = run.phases
        steps = last.steps + added.get(run.name, 0)
        return replace(run, phases=(*earlier, replace(last, steps=steps)))

    return replace(recipe, runs=tuple(map(longer, recipe.runs)))


def added_steps(before: Recipe, now: Recipe) -> dict[str, int]:
    """The steps that each extendable run has gained, by name.

    Runs that gained none are left out.
    """
    earlier = {run.name: run.phases[-1].steps for run in _last_runs(before)}
    growth = {r.name: r.phases[-1].steps - earlier[r.name] for r in now.runs if r.name in earlier}
    return {name: steps for name, steps in growth.items() if steps > 0}


def _last_runs(recipe: Recipe) -> list[Run]:
    """The runs that no other starts from. Extending another would outdate the runs after it."""
    starts = {name for run in recipe.runs for name in run.starts}
    return [run for run in recipe.runs if run.name not in starts]
