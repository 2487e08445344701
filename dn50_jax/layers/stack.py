"""Runs of layers: identical blocks, which compile once, and chains of any."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Layer
from dn50_jax.layers.fusion import stored
from dn50_jax.layers.parameters import named_parameters


class Stack(Layer):
    """`depth` copies of a block, with their parameters stacked along a new first axis."""

    def __init__(self, block: Layer, depth: int) -> None:
        self.block, self.depth = block, depth
        for _, param in named_parameters(block):
            declared = param.get_value()
            param.set_value(jax.ShapeDtypeStruct((depth, *declared.shape), declared.dtype))

    def __call__(self, x: Array, *shared: Any, **per_block: Any) -> Array:
        """Every block gets `shared` whole, and its own row of each keyword argument."""
        graph, stacked = nnx.split(self.block)

        def apply_block(x: Array, row: Any) -> tuple[Array, None]:
            parameters, arguments = row
            if self.mode.on_cpu:
                # A matrix is copied for its product anyway.
                parameters = jax.tree.map(lambda p: stored(p) if p.ndim == 1 else p, parameters)
            return nnx.merge(graph, parameters)(x, *shared, **arguments), None

        step = jax.checkpoint(apply_block, prevent_cse=False) if self.mode.remat else apply_block
        return jax.lax.scan(step, x, (stacked, per_block), length=self.depth)[0]


class Chain(Layer):
    """Layers and functions in a row, numbered as by PyTorch's Sequential.

    A stack takes one number for each of its blocks, and it alone gets a call's keywords.
    """

    def __init__(self, *links: Callable[..., Array]) -> None:
        numbers = [0]
        for link in links:
            if length := link.depth if isinstance(link, Stack) else 1:
                setattr(self, str(numbers[-1]), link)
                numbers.append(numbers[-1] + length)
        self.numbers = tuple(numbers[:-1])

    def __call__(self, x: Array, **per_block: Any) -> Array:
        for number in self.numbers:
            link = getattr(self, str(number))
            x = link(x, **per_block) if isinstance(link, Stack) else link(x)
        return x
