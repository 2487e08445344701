"""Finds and replaces the name `default` among the weights that a recipe starts from.

`default` may mean another network in another release, so a work directory never stores it.
"""

from collections.abc import Callable
from dataclasses import replace

from dn50_jax.recipe import Recipe, Run

# Where a recipe names weights: a `Pretrained`'s name, a run's, or a run's and one of its parts.
type Place = tuple[str, ...]


def weights_by_place(recipe: Recipe) -> dict[Place, str | None]:
    places: dict[Place, str | None] = {(given.name,): given.weights for given in recipe.pretrained}
    for run in recipe.runs:
        places[(run.name,)] = run.start
        places |= {(run.name, part): name for part, name in run.parts.items()}
    return places


def with_default_as(recipe: Recipe, choose: Callable[[Place, list[Run]], str]) -> Recipe:
    """`choose` is given each place that says `default`, and the runs that start from there."""
    is_own_name = ("default",) in weights_by_place(recipe)

    def named(name: str, run: Run, *part: str) -> str:
        return choose((run.name, *part), [run]) if name == "default" and not is_own_name else name

    pretrained = tuple(
        replace(given, weights=choose((given.name,), _starting_from(given.name, recipe)))
        if given.weights == "default"
        else given
        for given in recipe.pretrained
    )
    runs = tuple(
        replace(
            run,
            start=run.start and named(run.start, run),
            parts={part: named(name, run, part) for part, name in run.parts.items()},
        )
        for run in recipe.runs
    )
    return replace(recipe, pretrained=pretrained, runs=runs)


def _starting_from(name: str, recipe: Recipe) -> list[Run]:
    return [run for run in recipe.runs if name in run.starts]
