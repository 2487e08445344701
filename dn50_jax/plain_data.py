"""Converts between frozen dataclasses and plain data (dicts, lists and scalars), with checks."""

import ast
import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any, dataclass_transform

import pydantic

from dn50_jax.errors import UserError

type Location = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass_transform(frozen_default=True)
def record[T](cls: type[T]) -> type[T]:
    """Makes a class a frozen dataclass, for which `from_plain` refuses unknown fields."""
    config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
    return pydantic.with_config(config)(dataclasses.dataclass(frozen=True)(cls))


def from_plain[T](kind: type[T], plain: Any, subject: str) -> T:
    """Builds a dataclass from dicts and lists. An error names `subject` and the field."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(plain)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        unknown = first["type"] == "unexpected_keyword_argument"
        cause = "there is no such field" if unknown else first["msg"].removeprefix("Value error, ")
        raise UserError(
            f"{subject}: {field}: {cause}" if field else f"{subject}: {cause}"
        ) from None


def as_plain(value: Any) -> Any:
    """Converts dataclasses and tuples to nested dicts and lists, as JSON would give them back."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    return list(map(as_plain, value)) if isinstance(value, list | tuple) else value


def locations(node: Any, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Yields the path and the value of every node in nested dicts and lists, parents first."""
    yield location, node
    if isinstance(node, dict | list):
        for part in node if isinstance(node, dict) else range(len(node)):
            yield from locations(node[part], (*location, part))


def parse_value(text: str) -> Any:
    """Parses a value from the command line as a Python literal or JSON, or else keeps the text."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return as_plain(ast.literal_eval(text))
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return _WORDS.get(text.lower(), text)
