"""Convolutions and linear layers, with PyTorch's defaults."""

from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.parameters import ZEROS, Initializer, Uniform, parameter
from dn50_jax.layers.resample import depth_to_space
from dn50_jax.ops.arrays import Weights
from dn50_jax.ops.convolution import Geometry, convolve, linear
from dn50_jax.ops.float32 import biased


class Affine(Layer):
    """A weight whose last axis is the output, and an optional bias."""

    def __init__(
        self,
        shape: tuple[int, ...],
        torch_axes: tuple[int, ...],
        fan_in: int,
        *,
        bias: bool,
        init: Initializer | None,
        is_matrix: bool = True,
    ) -> None:
        default = Uniform.for_fan_in(fan_in)
        self.weight = parameter(shape, init or default, torch_axes=torch_axes, is_matrix=is_matrix)
        # Every published network with its own weight initialisation starts its biases at zero.
        self.bias = parameter(shape[-1:], ZEROS if init else default) if bias else None

    @property
    def arrays(self) -> Weights:
        return Weights(self.weight[...], None if self.bias is None else self.bias[...])


class Linear(Affine):
    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = True, init: Initializer | None = None
    ) -> None:
        super().__init__((inputs, outputs), (1, 0), inputs, bias=bias, init=init)

    def __call__(self, x: Array) -> Array:
        return linear(self.mode, x, self.arrays)


class Conv(Affine):
    """A square convolution. Its zero padding keeps the size unless `padding` says otherwise."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        init: Initializer | None = None,
    ) -> None:
        shape = (size, size, inputs // groups, outputs)
        fan_in = size * size * inputs // groups
        super().__init__(shape, (3, 2, 0, 1), fan_in, bias=bias, init=init, is_matrix=groups == 1)
        padding = dilation * (size - 1) // 2 if padding is None else padding
        self.geometry = Geometry(padding, stride, dilation)

    @classmethod
    def depthwise(cls, width: int, size: int = 3, *, bias: bool = True) -> Conv:
        return cls(width, width, size, groups=width, bias=bias)

    def __call__(self, x: Features) -> Features:
        return convolve(self.mode, x, self.arrays, self.geometry)


class TransposedConv(Affine):
    """The 2×2 transposed convolution of stride 2, which is one matrix product."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__((2, 2, inputs, outputs), (2, 3, 0, 1), 4 * outputs, bias=bias, init=None)

    def __call__(self, x: Features) -> Features:
        kernel, bias = self.arrays
        matrix = kernel.transpose(2, 0, 1, 3).reshape(x.shape[-1], -1)
        return biased(depth_to_space(linear(self.mode, x, Weights(matrix))), bias)
