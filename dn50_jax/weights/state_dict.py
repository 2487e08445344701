"""The one strict mapping between a network's parameters and PyTorch's keys and layouts."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from dn50_jax.errors import UserError
from dn50_jax.layers.base import Layer
from dn50_jax.layers.parameters import Shape, named_parameters, spec_of
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.models import Config, Network

type StateDict = dict[str, np.ndarray]
MAX_LISTED = 6
# No network has as many, and listing the keys of stacks within stacks could take minutes.
MAX_LISTED_TENSORS = 50_000


def _walk(node: Any, keys: list[str]) -> Iterator[tuple[Any, list[str]]]:
    """Every module and parameter, with its PyTorch key: one for each copy in its stacks."""
    yield node, keys
    if isinstance(node, Stack):
        yield from _walk(node.block, [_join(key, i) for key in keys for i in range(node.depth)])
    elif isinstance(node, nnx.Module):
        for name, child in vars(node).items():
            if isinstance(node, Chain) and isinstance(child, Stack):
                numbers = range(int(name), int(name) + child.depth)
                yield from _walk(child.block, [_join(key, i) for key in keys for i in numbers])
            elif isinstance(child, nnx.Module | nnx.Param):
                torch_name = node.torch_name(name) if isinstance(node, Layer) else name
                yield from _walk(child, [_join(key, torch_name) for key in keys])


def _join(prefix: str, name: str | int) -> str:
    return f"{prefix}.{name}".strip(".")


def _parameters(module: nnx.Module) -> list[tuple[nnx.Param, list[str]]]:
    return [(node, keys) for node, keys in _walk(module, [""]) if isinstance(node, nnx.Param)]


def _count_tensors(module: nnx.Module) -> int:
    shapes = ((p.get_value().shape, spec_of(p).shape) for _, p in named_parameters(module))
    return sum(math.prod(stacked[: len(stacked) - len(single)]) for stacked, single in shapes)


def torch_shapes(module: nnx.Module) -> dict[str, Shape]:
    return {key: spec_of(param).torch_shape for param, keys in _parameters(module) for key in keys}


def torch_buffers(module: nnx.Module) -> StateDict:
    """The derived tensors without which PyTorch's strict loading fails."""
    return {
        _join(key, name): buffer
        for node, keys in _walk(module, [""])
        if isinstance(node, Layer)
        for name, buffer in node.torch_buffers().items()
        for key in keys
    }


def to_state_dict(module: nnx.Module) -> StateDict:
    state = {}
    for param, keys in _parameters(module):
        spec = spec_of(param)
        copies = np.asarray(param.get_value()).reshape(len(keys), *spec.shape)
        for key, value in zip(keys, copies, strict=True):
            state[key] = value.transpose(spec.torch_axes).reshape(spec.torch_shape).copy()
    return state


def load_state_dict(module: nnx.Module, state: Mapping[str, np.ndarray], subject: str) -> None:
    """Fills in every parameter. Any difference in keys or shapes is an error that lists it."""
    if (needed := _count_tensors(module)) > max(len(state), MAX_LISTED_TENSORS):
        raise UserError(f"{subject}: the tensors do not fit; there are {len(state)} of {needed}")
    _check_match(torch_shapes(module), state, subject)
    for param, keys in _parameters(module):
        spec = spec_of(param)
        copies = np.empty((len(keys), *spec.shape), np.float32)
        for index, key in enumerate(keys):
            in_torch_order = copies[index, ...].transpose(spec.torch_axes)
            in_torch_order[...] = state[key].reshape(in_torch_order.shape)
        if not np.isfinite(copies).all():
            raise UserError(f"{subject}: {keys[0]} holds NaN or infinity; the weights are damaged")
        param.set_value(jax.device_put(copies.reshape(param.get_value().shape)))


def with_config(network: Network, config: Config) -> Network:
    """The same weights in a network with other options. Biases that it adds start at zero."""
    changed = config.declare()
    zeros = {key: np.zeros(shape) for key, shape in added_biases(network, changed).items()}
    load_state_dict(changed, to_state_dict(network) | zeros, "the weights")
    return changed


def added_biases(before: nnx.Module, after: nnx.Module) -> dict[str, Shape]:
    """The convolution biases that only `after` has. A norm's bias would change what it computes."""
    old, new = torch_shapes(before), torch_shapes(after)
    return {
        key: shape
        for key, shape in new.items()
        if key not in old and key.endswith(".bias") and len(new[key[:-4] + "weight"]) > 1
    }


def _check_match(expected: dict[str, Shape], state: Mapping[str, np.ndarray], subject: str) -> None:
    differences = {
        "missing": [key for key in expected if key not in state],
        "extra": [key for key in state if key not in expected],
        "misshapen": [
            f"{key} is {state[key].shape}, not {shape}"
            for key, shape in expected.items()
            if key in state and state[key].shape != shape
        ],
    }
    found = [
        f"{len(keys)} {kind}: {', '.join(keys[:MAX_LISTED])}{', …' * (len(keys) > MAX_LISTED)}"
        for kind, keys in differences.items()
        if keys
    ]
    if found:
        raise UserError(f"{subject}: the tensors do not fit; {'; '.join(found)}")
