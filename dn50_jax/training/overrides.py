"""Reads a recipe file, and applies `--config.FIELD=VALUE` to it."""

import copy
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dn50_jax.errors import UserError
from dn50_jax.plain_data import Location, as_plain, from_plain, locations, parse_value
from dn50_jax.recipe import Recipe
from dn50_jax.training.field_paths import locate
from dn50_jax.user_code import run_file

_PACKAGE = Path(__file__).parent.parent
# The recipes are inside the package in a wheel, and beside it in a checkout.
RECIPE_FOLDERS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")
# Values to try when an error message suggests a valid one for a field that had none.
EXAMPLES: tuple[Any, ...] = (1, 0.5, {}, {"discriminator": "patchgan"})


class _Change(NamedTuple):
    field: str
    value: Any
    places: list[Location]
    # What the first of those places held before.
    before: Any

    def covers(self, location: Location) -> bool:
        return any(location[: len(place)] == place for place in self.places)

    def __str__(self) -> str:
        is_word = isinstance(self.value, str | bool | None)
        text = str(self.value) if is_word else json.dumps(self.value, default=repr)
        return f"--config.{self.field}={shlex.quote(text)}"


def load_recipe(config: str, overrides: Sequence[str] = ()) -> Recipe:
    """Loads a Python file that defines `recipe`, or a shipped recipe by name, and overrides it."""
    path = _find(config)
    recipe = run_file(path, "recipe").get("recipe")
    if not isinstance(recipe, Recipe):
        raise UserError(f"{path} must define `recipe = Recipe(...)`")
    return override(recipe, overrides)


def _find(config: str) -> Path:
    if Path(config).is_file():
        return Path(config)
    shipped = {path.stem: path for folder in RECIPE_FOLDERS for path in folder.glob("*.py")}
    name = config.removeprefix("configs/").removesuffix(".py")
    if name not in shipped:
        raise UserError(
            f"there is no recipe {config}; give a file, or {', '.join(sorted(shipped))}"
        )
    return shipped[name]


def override(recipe: Recipe, overrides: Sequence[str]) -> Recipe:
    """Applies each `FIELD=VALUE` in order. One that is wrong, or would be ignored, is refused."""
    plain, changes = as_plain(recipe), []
    for assignment in overrides:
        field, equals, text = assignment.partition("=")
        if not (equals and text):
            raise UserError(f"--config.{field} needs a value, as in --config.{field}=VALUE")
        places = locate(plain, field)
        before = dict(locations(plain)).get(places[0])
        changes.append(_Change(field, parse_value(text), places, before))
        _set(plain, places, changes[-1].value)
    _check_none_is_undone(changes)
    _count_in_epochs(plain, {place for change in changes for place in change.places})
    try:
        changed = from_plain(Recipe, plain, "recipe")
    except UserError as error:
        example = _example(recipe, changes)
        raise UserError(f"{error}; {example} would do" if example else error) from None
    has_range = any(change.places[0][-1] == "sigma_range" for change in changes)
    if has_range and not any(run.noise.varied for run in changed.runs):
        raise UserError("no patch would draw its σ from that range; add --config.varied=1")
    return changed


def _set(plain: Any, places: Sequence[Location], value: Any) -> None:
    for *parents, last in places:
        node = plain
        for part in parents:
            node = node[part]
        node[last] = copy.deepcopy(value)


def _check_none_is_undone(changes: Sequence[_Change]) -> None:
    for number, change in enumerate(changes):
        rivals = [later for later in changes[number + 1 :] if later.value != change.value]
        undoers = [[rival for rival in rivals if rival.covers(place)] for place in change.places]
        if all(undoers):
            raise UserError(
                f"{change} is undone by {undoers[0][0]}; give one of them, or the narrower one last"
            )


def _count_in_epochs(plain: dict[str, Any], changed: set[Location]) -> None:
    """Zeroes a phase's steps where its epochs were overridden, since steps take precedence."""
    values = dict(locations(plain))
    for place in changed:
        if place[-1] == "epochs" and values.get(place):
            steps = (*place[:-1], "steps")
            if steps in changed and values.get(steps):
                raise UserError("--config.epochs and --config.steps name one phase; give just one")
            _set(plain, [steps], 0)


def _example(recipe: Recipe, changes: Sequence[_Change]) -> _Change | None:
    """For an error message: one of the changes, with another value that the recipe accepts."""
    for wrong in changes:
        given = wrong.value
        # A lone word is often meant as a list of one, or as the kind of an objective or a loss.
        meant = [given], {"kind": given}, [[{"kind": given}]]
        for value in (*meant, *([] if wrong.before is None else [wrong.before]), *EXAMPLES):
            example = wrong._replace(value=value)
            if _takes(recipe, [example if change is wrong else change for change in changes]):
                return example
    return None


def _takes(recipe: Recipe, changes: Sequence[_Change]) -> bool:
    plain = as_plain(recipe)
    try:
        for change in changes:
            _set(plain, change.places, change.value)
        from_plain(Recipe, plain, "recipe")
    except UserError, LookupError, TypeError:
        return False
    return True
