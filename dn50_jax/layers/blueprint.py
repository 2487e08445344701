"""A module taken apart once, so that compiled functions pass only a flat dict of arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

Parameters = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Blueprint:
    structure: Any
    names: tuple[str, ...]

    def bind(self, parameters: Mapping[str, Array]) -> Any:
        return jax.tree.unflatten(self.structure, [parameters[name] for name in self.names])


def take_apart(module: nnx.Module | None) -> tuple[Blueprint, Parameters]:
    leaves, structure = jax.tree.flatten_with_path(module)
    # A path ends in the field of the variable that holds the array.
    names = tuple(jax.tree_util.keystr(path[:-1], simple=True, separator=".") for path, _ in leaves)
    return Blueprint(structure, names), dict(zip(names, (leaf for _, leaf in leaves), strict=True))
