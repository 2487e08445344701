"""Sequences of layers: a `Stack` of identical blocks, which compiles once, and a `Chain` of any."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Layer
from dn50_jax.layers.parameters import named_parameters
from dn50_jax.ops.scan import scan_blocks


class Stack(Layer):
    """`depth` copies of a block, with their parameters stacked along a new first axis."""

    def __init__(self, block: Layer, depth: int) -> None:
        self.block, self.depth = block, depth
        for _, param in named_parameters(block):
            declared = param.get_value()
            param.set_value(jax.ShapeDtypeStruct((depth, *declared.shape), declared.dtype))

    def __call__(self, x: Array, *shared: Any, **per_block: Any) -> Array:
        """Runs the blocks in order. Each gets all of `shared`, and its own row of each keyword."""
        graph, stacked = nnx.split(self.block)

        def apply_block(x: Array, parameters: Any, arguments: Any) -> Array:
            return nnx.merge(graph, parameters)(x, *shared, **arguments)

        return scan_blocks(self.mode, apply_block, x, stacked, per_block)


class Chain(Layer):
    """Layers and functions in a row, numbered as by PyTorch's Sequential.

    A `Stack` takes one number for each of its blocks, and only stacks get a call's keyword
    arguments.
    """

    # Whether the backward pass recomputes it, a few links at a time. `remat.py` decides.
    is_segmented = False

    def __init__(self, *links: Callable[..., Array]) -> None:
        numbers = [0]
        for link in links:
            if length := link.depth if isinstance(link, Stack) else 1:
                setattr(self, str(numbers[-1]), link)
                numbers.append(numbers[-1] + length)
        self.numbers = tuple(numbers[:-1])

    def __call__(self, x: Array, **per_block: Any) -> Array:
        def run(numbers: tuple[int, ...], x: Array) -> Array:
            for number in numbers:
                link = getattr(self, str(number))
                x = link(x, **per_block) if isinstance(link, Stack) else link(x)
            return x

        if not self.is_segmented:
            return run(self.numbers, x)
        # Memory is lowest with √n segments of √n links each.
        length = math.ceil(math.sqrt(len(self.numbers)))
        for start in range(0, len(self.numbers), length):
            x = jax.checkpoint(functools.partial(run, self.numbers[start : start + length]))(x)
        return x
