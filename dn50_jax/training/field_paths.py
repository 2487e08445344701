"""Finds the places that the FIELD of `--config.FIELD` names, in a recipe as dicts and lists."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from dn50_jax.errors import UserError
from dn50_jax.plain_data import Location, locations

# Dictionaries whose keys are the user's to choose.
OPEN_FIELDS = {"sizes", "parts"}


def locate(plain: dict[str, Any], field: str) -> list[Location]:
    """The shallowest places whose paths contain the dotted parts of `field`, in order."""
    wanted = [int(part) if part.isdigit() else part for part in re.findall(r"[^.\[\]]+", field)]
    named = _named(plain)
    if len(wanted) > 1 and wanted[0] in named:
        wanted[:1] = named[wanted[0]]
    if found := _shallowest(plain, wanted):
        return found
    if len(wanted) > 1 and wanted[-2] in OPEN_FIELDS and (found := _shallowest(plain, wanted[:-1])):
        return [(*place, wanted[-1]) for place in found]
    raise UserError(f"the recipe has no field {field!r}; {_choices(plain, wanted)}")


def _named(plain: dict[str, Any]) -> dict[Any, Location]:
    """The place of each run and each `Pretrained`, by its name."""
    return {
        value: place[:2]
        for place, value in locations(plain)
        if place[2:] == ("name",) and place[0] in ("runs", "pretrained") and isinstance(value, str)
    }


def _shallowest(plain: dict[str, Any], wanted: Sequence[str | int]) -> list[Location]:
    found = [place for place, _ in locations(plain) if place and wanted and _matches(place, wanted)]
    depth = min(map(len, found), default=0)
    return [place for place in found if len(place) == depth]


def _matches(location: Location, wanted: Sequence[str | int]) -> bool:
    # An index matches only straight after the name of its list.
    def tokens(parts: Sequence[str | int]) -> list[Any]:
        return [(parts[i - 1], p) if isinstance(p, int) else p for i, p in enumerate(parts)]

    remaining = iter(have := tokens(location))
    return have[-1] == tokens(wanted)[-1] and all(token in remaining for token in tokens(wanted))


def _choices(plain: dict[str, Any], wanted: Sequence[str | int]) -> str:
    """A hint for an unknown field: what there is under the longest prefix of it that exists."""
    known = next((n for n in range(len(wanted), 0, -1) if _shallowest(plain, wanted[:n])), 0)
    subject, unknown = ".".join(map(str, wanted[:known])) or "it", wanted[known] if wanted else ""
    node = dict(locations(plain))[_shallowest(plain, wanted[:known])[0] if known else ()]
    if isinstance(node, list) and isinstance(unknown, int):
        return f"{subject} has {len(node)}, numbered from 0"
    # Maps each field's name to one of the records that have it.
    owners = {name: part for _, part in locations(node) if isinstance(part, dict) for name in part}
    if not owners:
        return f"{subject} is {node!r}, and is set as a whole"
    names = {} if known else _named(plain)
    owners = dict.fromkeys(names, names) | owners
    if close := difflib.get_close_matches(str(unknown), owners, n=1):
        return f"try {close[0]}, which is one of {', '.join(owners[close[0]])}"
    return f"{subject} has {', '.join(sorted(owners))}"
