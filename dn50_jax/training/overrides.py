"""Reads a recipe file, and applies `--config.FIELD=VALUE` to it."""

import collections
import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dn50_jax.errors import UserError
from dn50_jax.plain_data import Location, as_plain, from_plain, locations, parse_value
from dn50_jax.recipe import Recipe
from dn50_jax.user_code import run_file

_PACKAGE = Path(__file__).parent.parent
# Inside the package in a wheel, and beside it in a checkout.
RECIPE_FOLDERS = (_PACKAGE / "configs", _PACKAGE.parent / "configs")


def load_recipe(config: str, overrides: Sequence[str] = ()) -> Recipe:
    """`config` is a Python file that defines `recipe`, or the name of one that ships with us."""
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
    """Applies each `FIELD=VALUE` in turn, and checks the result."""
    plain = as_plain(recipe)
    for assignment in overrides:
        field, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--config.{field} needs a value, as in --config.{field}=VALUE")
        for *parents, last in _locate(plain, field):
            node = plain
            for part in parents:
                node = node[part]
            node[last] = parse_value(text)
    return from_plain(Recipe, plain, "recipe")


def _locate(plain: dict[str, Any], field: str) -> list[Location]:
    """The places that `field` names: the shallowest whose paths hold its parts, in order."""
    wanted = [int(part) if part.isdigit() else part for part in re.findall(r"[^.\[\]]+", field)]
    named = {
        entry["name"]: [kind, index]
        for kind in ("runs", "pretrained")
        for index, entry in enumerate(plain[kind])
    }
    if len(wanted) > 1 and wanted[0] in named:
        wanted[:1] = named[wanted[0]]
    everywhere = [location for location, _ in locations(plain) if location]
    matches = collections.defaultdict(list)
    for location in everywhere:
        if wanted and _matches(location, wanted):
            matches[len(location)].append(location)
    if not matches:
        fields = {part for location in everywhere for part in location if isinstance(part, str)}
        unknown = next((p for p in wanted if isinstance(p, str) and p not in fields), "")
        close = "".join(f"; try {m}" for m in difflib.get_close_matches(unknown, fields, n=1))
        raise UserError(f"the recipe has no field {field!r}{close or '; --dry-run lists its runs'}")
    return matches[min(matches)]


def _matches(location: Location, wanted: Sequence[str | int]) -> bool:
    # An index counts only straight after the name of its list.
    def tokens(parts: Sequence[str | int]) -> list[Any]:
        return [(parts[i - 1], p) if isinstance(p, int) else p for i, p in enumerate(parts)]

    remaining = iter(have := tokens(location))
    return have[-1] == tokens(wanted)[-1] and all(token in remaining for token in tokens(wanted))
