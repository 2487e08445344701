"""The base class of every layer, and the settings that say how it runs."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

Precision = Literal["float32", "bfloat16"]
Features = Float[Array, "batch height width channels"]


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a network runs. None of this is stored with its weights."""

    # The type of the operands of products. Parameters, norms, softmax and sums stay in float32.
    precision: Precision = "float32"
    training: bool = False
    remat: bool = False
    # Narrow convolutions keep to their direct form, which needs less scratch memory.
    lean: bool = False
    # Whose fast forms to use. The default is the backend that JAX runs on.
    backend: str | None = None

    @property
    def on_cpu(self) -> bool:
        return (self.backend or jax.default_backend()) == "cpu"

    def einsum(self, subscripts: str, left: Array, right: Array) -> Array:
        """A product at this precision, returned in float32."""
        # CPUs are fast only when they write float32. Elsewhere a narrow result keeps the
        # backward pass narrow too.
        result_type = jnp.float32 if self.on_cpu else self.precision
        operands = left.astype(self.precision), right.astype(self.precision)
        return jnp.einsum(subscripts, *operands, preferred_element_type=result_type).astype(
            jnp.float32
        )


class Layer(nnx.Module):
    """A module whose parameters map onto a PyTorch state dict by their attribute names."""

    mode = Mode()
    # Attributes that PyTorch knows by another name. An empty name drops that level of the key.
    torch_names: ClassVar[Mapping[str, str]] = {}

    def torch_name(self, attribute: str) -> str:
        return self.torch_names.get(attribute, attribute)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        """Derived tensors that the PyTorch class stores and that this one computes."""
        return {}


def check_heads(width: int, heads: int) -> None:
    if width % heads:
        raise ValueError(f"{heads} heads do not divide a width of {width}")
