"""Chooses what the backward pass recomputes under `remat`, from a network's structure.

A `Stack` recomputes each of its blocks. Elsewhere the blocks are the largest layers that hold at
most half of the network, and a `Chain` that is larger than that is recomputed in segments. So no
network has to mark anything.
"""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from dn50_jax.layers.base import Layer, layers_in
from dn50_jax.layers.stack import Chain, Stack


def choose_blocks(network: Layer) -> None:
    """Marks the layers to recompute, or clears the marks if the network's `remat` is off."""
    for layer in layers_in(network):
        layer.is_recomputed = False
        if isinstance(layer, Chain):
            layer.is_segmented = False
    if network.mode.remat:
        _choose_within(network, _size(network) // 2)


def _choose_within(module: nnx.Module, largest: int) -> None:
    for child in _children(module):
        if isinstance(child, Stack):
            continue
        has_stack = any(isinstance(layer, Stack) for layer in layers_in(child))
        is_block = callable(child) and not has_stack and bool(_children(child))
        if isinstance(child, Layer) and is_block and _size(child) <= largest:
            child.is_recomputed = True
        elif isinstance(child, Chain) and is_block:
            child.is_segmented = True
        else:
            _choose_within(child, largest)


def _children(module: nnx.Module) -> list[nnx.Module]:
    return [child for _, child in nnx.iter_children(module) if isinstance(child, nnx.Module)]


def _size(module: nnx.Module) -> int:
    """The number of leaf modules, such as convolutions and norms."""
    return sum(not _children(inner) for _, inner in nnx.iter_modules(module))


def recomputing_the_rest(network: Layer, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Under `remat`, wraps a network that has no blocks, so that it saves only its matrix products.

    A network made of Flax's own layers is such a case.
    """
    if not network.mode.remat or any(map(_saves_memory, layers_in(network))):
        return forward
    return jax.checkpoint(forward, policy=jax.checkpoint_policies.dots_saveable)


def _saves_memory(layer: Layer) -> bool:
    is_segmented = isinstance(layer, Chain) and layer.is_segmented
    return layer.is_recomputed or is_segmented or isinstance(layer, Stack)
