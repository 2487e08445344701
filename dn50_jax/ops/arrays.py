"""The arrays that ops take: feature maps, and the parameters of the layers that they stand for."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

type Features = Float[Array, "batch height width channels"]
type Activation = Callable[[Array], Array]


class Weights(NamedTuple):
    """A layer's parameters. A linear layer's kernel is a matrix, and a convolution's is HWIO."""

    kernel: Array
    bias: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Norm:
    """A layer norm's parameters. The gain and the bias may differ from image to image."""

    gain: Array
    bias: Array | None
    eps: float = dataclasses.field(default=1e-5, metadata={"static": True})
    # Whether the mean is subtracted.
    center: bool = dataclasses.field(default=True, metadata={"static": True})


class Expansion(NamedTuple):
    """A norm, a widening 1×1 convolution and a depthwise 3×3 one."""

    norm: Norm
    pointwise: Weights
    depthwise: Weights
