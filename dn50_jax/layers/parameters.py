"""Parameters are declared by shape, and get their values later: from a seed or from a file.

So building a network is instant, and constructors need no random keys.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

type Shape = tuple[int, ...]
type Initializer = Callable[[np.random.Generator, Shape], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Constant:
    value: float

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@dataclasses.dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    @classmethod
    def for_fan_in(cls, fan_in: int, gain: float = 1.0) -> Uniform:
        """PyTorch's default for convolutions and linear layers."""
        bound = gain / math.sqrt(fan_in)
        return cls(-bound, bound)

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.low + (self.high - self.low) * rng.random(shape, np.float32)


@dataclasses.dataclass(frozen=True)
class Normal:
    std: float

    def __call__(self, rng: np.random.Generator, shape: Shape) -> np.ndarray:
        return self.std * rng.standard_normal(shape, np.float32)


ZEROS, ONES = Constant(0.0), Constant(1.0)


@dataclasses.dataclass(frozen=True)
class Spec:
    """Describes a parameter of one block. In a `Stack`, its value has extra leading axes."""

    shape: Shape
    init: Initializer
    # PyTorch's tensor is ours transposed by `torch_axes`, then reshaped to `torch_shape`.
    torch_axes: tuple[int, ...]
    torch_shape: Shape
    # Whether it maps its leading axes linearly to its last one, which Muon needs to know.
    is_matrix: bool = False


def parameter(
    shape: Shape,
    init: Initializer,
    *,
    torch_axes: tuple[int, ...] | None = None,
    torch_shape: Shape | None = None,
    is_matrix: bool = False,
) -> nnx.Param:
    """Declares a float32 parameter that has no value yet."""
    axes = torch_axes or tuple(range(len(shape)))
    spec = Spec(shape, init, axes, torch_shape or tuple(shape[axis] for axis in axes), is_matrix)
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), spec=spec)


def spec_of(param: nnx.Variable) -> Spec:
    """A parameter's `Spec`.

    Stock Flax layers have none, so theirs are stored in their own layout.
    """
    shape = param.get_value().shape
    plain = Spec(shape, ZEROS, tuple(range(len(shape))), shape)
    return param.get_metadata().get("spec", plain)


def named_parameters(module: nnx.Module) -> Iterator[tuple[str, nnx.Param]]:
    """Every parameter under its dotted attribute path."""
    for path, node in nnx.iter_graph(module):
        if isinstance(node, nnx.Param):
            yield ".".join(map(str, path)), node


def initialize(module: nnx.Module, seed: int) -> None:
    """Initialises the parameters that have no value yet. It uses NumPy, so nothing is compiled."""
    rng = np.random.default_rng(seed)
    for _, param in named_parameters(module):
        if isinstance(declared := param.get_value(), jax.ShapeDtypeStruct):
            values = spec_of(param).init(rng, declared.shape)
            param.set_value(jax.device_put(values.astype(np.float32, copy=False)))


def count_parameters(module: nnx.Module) -> int:
    return sum(math.prod(param.get_value().shape) for _, param in named_parameters(module))
