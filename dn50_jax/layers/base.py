"""The base class of every layer."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
from flax import nnx

from dn50_jax.ops.arrays import Features
from dn50_jax.ops.mode import Mode, Precision

__all__ = ["Features", "Layer", "Mode", "Precision", "check_heads", "layers_in"]


class Layer(nnx.Module):
    """A module whose parameters map onto a PyTorch state dict by their attribute names."""

    mode = Mode()
    # Whether the backward pass recomputes this layer. `remat.py` chooses such layers.
    is_recomputed = False
    # Attributes that PyTorch knows by another name. An empty name drops that level of the key.
    torch_names: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if call := vars(cls).get("__call__"):
            cls.__call__ = _recomputable(call)  # type: ignore[method-assign]

    def set_mode(self, **changes: Any) -> Self:
        """Changes fields of `Mode`, such as the precision, here and in every layer inside."""
        mode = dataclasses.replace(self.mode, **changes)
        for layer in layers_in(self):
            layer.mode = mode
        return self

    def torch_name(self, attribute: str) -> str:
        return self.torch_names.get(attribute, attribute)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        """Buffers that the PyTorch class stores in its state dict, and that this class computes."""
        return {}


def _recomputable(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def wrapped(layer: Layer, *args: Any, **kwargs: Any) -> Any:
        work = functools.partial(call, layer, *args, **kwargs)
        return jax.checkpoint(work)() if layer.is_recomputed else work()

    return wrapped


def layers_in(module: nnx.Module) -> Iterator[Layer]:
    """Every layer in a module, at any depth, including the module itself if it is one."""
    return (inner for _, inner in nnx.iter_modules(module) if isinstance(inner, Layer))


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ValueError(f"{heads} heads do not divide a width of {width}")
