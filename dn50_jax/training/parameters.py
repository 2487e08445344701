"""A module's parameters as a flat dict, which is how the trainer selects and stores them."""

from collections.abc import Mapping
from typing import Any

from flax import nnx
from jaxtyping import Array

type Parameters = dict[str, Array]


def by_name(module: nnx.Module) -> Parameters:
    """The module's parameters, keyed by their dotted attribute paths."""
    variables = nnx.to_flat_state(nnx.state(module))
    return {_dotted(path): variable.get_value() for path, variable in variables}


def with_parameters[Module: nnx.Module](module: Module, parameters: Mapping[str, Array]) -> Module:
    """A copy of the module that holds these values."""
    graph, state = nnx.split(module)
    filled = nnx.map_state(lambda path, own: own.replace(parameters[_dotted(path)]), state)
    return nnx.merge(graph, filled)


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
