"""A matrix product, fused with the norm before it and the bias, gate and residual after it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array, Float
from triton.language import constexpr, tensor

from dn50_jax.ops.activations import identity
from dn50_jax.ops.arrays import Activation, Features, Norm, Weights
from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.tiles import (
    ACTIVATIONS,
    activate,
    covering,
    image,
    load_row,
    load_tile,
    mean_and_scale,
    split_program,
    step_for,
    store_tile,
)

PIXELS = 128


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Affine:
    """x @ matrix + bias. With an `eps`, the product is first divided by x's deviation."""

    matrix: Float[Array, "*batch inputs outputs"]
    bias: Float[Array, "outputs"]
    eps: float | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def is_per_image(self) -> bool:
        return self.matrix.ndim == 3

    def transposed(self) -> "Affine":
        return Affine(self.matrix.mT, jnp.zeros(self.matrix.shape[-2]))

    def operand(self, dtype: jnp.dtype) -> Array | Shared:
        return self.matrix.astype(dtype) if self.is_per_image else Shared(self.matrix.astype(dtype))


class Gate(NamedTuple):
    """What follows a widening layer. If there is a signal, it is the second half of the channels,
    and multiplies the activation of the first.
    """

    activation: Activation = identity
    has_signal: bool = False

    def outputs(self, wide: int) -> int:
        return wide // 2 if self.has_signal else wide

    @property
    def constants(self) -> dict[str, str | bool]:
        return {"ACTIVATION": ACTIVATIONS[self.activation], "HAS_SIGNAL": self.has_signal}


NO_GATE = Gate()


def affine(weights: Weights, norm: Norm | None = None) -> Affine:
    """All of a layer norm but its deviation is linear, and so is folded into the next weights."""
    matrix = weights.kernel.reshape(weights.kernel.shape[-2:])
    bias = jnp.zeros(matrix.shape[1]) if weights.bias is None else weights.bias
    if norm is None:
        return Affine(matrix, bias)
    if norm.bias is not None:
        bias += (norm.bias[:, None] * matrix).sum(0)
    matrix *= norm.gain[:, None]
    return Affine(matrix - matrix.mean(0) if norm.center else matrix, bias, norm.eps)


@triton.jit
def multiply_kernel(
    x: tensor, gains: tensor, residual: tensor, matrix: tensor, bias: tensor, pixels: tensor,
    result: tensor, INPUTS: constexpr, OUTPUTS: constexpr, EPS: constexpr, ACTIVATION: constexpr,
    HAS_SIGNAL: constexpr, HAS_GAINS: constexpr, HAS_RESIDUAL: constexpr, IS_PER_IMAGE: constexpr,
    PIXELS: constexpr, STEP: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    WIDE: constexpr = 2 * OUTPUTS if HAS_SIGNAL else OUTPUTS
    tile, block = split_program((OUTPUTS + BLOCK - 1) // BLOCK)
    own, outputs = tile * PIXELS + tl.arange(0, PIXELS), block * BLOCK + tl.arange(0, BLOCK)
    rows, has_row = image() * pixels + own, own < pixels
    if IS_PER_IMAGE:
        matrix += image() * INPUTS * WIDE

    scale = 1.0
    if EPS is not None:
        total, squares = tl.zeros((PIXELS,), tl.float32), tl.zeros((PIXELS,), tl.float32)
        for start in range(0, INPUTS, STEP):
            values = load_tile(x, rows, has_row, start + tl.arange(0, STEP), INPUTS).to(tl.float32)
            total, squares = total + tl.sum(values, 1), squares + tl.sum(values * values, 1)
        _, scale = mean_and_scale(total, squares, INPUTS, EPS)

    product, signal = tl.zeros((PIXELS, BLOCK), tl.float32), tl.zeros((PIXELS, BLOCK), tl.float32)
    for start in range(0, INPUTS, STEP):
        inputs = start + tl.arange(0, STEP)
        left = load_tile(x, rows, has_row, inputs, INPUTS)
        if HAS_GAINS:
            gain = load_row(gains, image(), inputs, INPUTS).to(tl.float32)
            left = (left * gain).to(left.dtype)
        product = tl.dot(left, load_tile(matrix, inputs, inputs < INPUTS, outputs, WIDE), product)
        if HAS_SIGNAL:
            right = load_tile(matrix, inputs, inputs < INPUTS, OUTPUTS + outputs, WIDE)
            signal = tl.dot(left, right, signal)

    y, _ = activate(product * scale + load_row(bias, 0, outputs, WIDE), ACTIVATION)
    if HAS_SIGNAL:
        y *= signal * scale + load_row(bias, 0, OUTPUTS + outputs, WIDE)
    if HAS_RESIDUAL:
        y += load_tile(residual, rows, has_row, outputs, OUTPUTS)
    store_tile(result, rows, has_row, outputs, OUTPUTS, y)


def multiply(
    x: Features,
    layer: Affine,
    *,
    gains: Float[Array, "batch 1 1 inputs"] | None = None,
    gate: Gate = NO_GATE,
    residual: Features | None = None,
) -> Features:
    """residual + gate(layer(gains·x))."""
    (_, height, width, inputs), outputs = x.shape, gate.outputs(len(layer.bias))
    # A step of the loop holds a tile of x and one of the weights in shared memory, three deep.
    block = 64 if gate.has_signal or 0 < outputs % 128 <= 64 else covering(outputs, 128)
    block = min(block, covering(outputs))
    return launch(
        multiply_kernel,
        (x, gains, residual, layer.operand(x.dtype), Shared(layer.bias)),
        (height * width,),
        [((height, width, outputs), x.dtype)],
        triton.cdiv(height * width, PIXELS) * triton.cdiv(outputs, block),
        INPUTS=inputs,
        OUTPUTS=outputs,
        EPS=layer.eps,
        HAS_GAINS=gains is not None,
        HAS_RESIDUAL=residual is not None,
        IS_PER_IMAGE=layer.is_per_image,
        PIXELS=PIXELS,
        STEP=step_for(inputs, 64),
        BLOCK=block,
        num_warps=8,
        **gate.constants,
    )[0]


def matrix_gradient(x: Features, cotangent: Features, layer: Affine) -> Array:
    """A long, thin product, which cuBLAS does well."""
    subscripts = "bhwi,bhwo->bio" if layer.is_per_image else "bhwi,bhwo->io"
    return jnp.einsum(subscripts, x, cotangent, precision="default").astype(jnp.float32)


def layer_gradient(x: Features, cotangent: Features, layer: Affine) -> Affine:
    """For a layer with no norm."""
    return Affine(matrix_gradient(x, cotangent, layer), cotangent.sum((0, 1, 2), jnp.float32))


@jax.custom_vjp
def project(x: Features, layer: Affine, gains: Array | None, residual: Features | None) -> Features:
    """residual + layer(gains·x), for a layer that has no norm."""
    return multiply(x, layer, gains=gains, residual=residual)


def _project_backward(saved: tuple, cotangent: Features) -> tuple:
    x, layer, gains, residual = saved
    d_x, d_gains = multiply(cotangent, layer.transposed()), None
    if gains is not None:
        d_gains = (d_x.astype(jnp.float32) * x).sum((1, 2), keepdims=True).astype(gains.dtype)
        d_x, x = ((array * gains).astype(x.dtype) for array in (d_x, x))
    d_residual = None if residual is None else cotangent
    return d_x, layer_gradient(x, cotangent, layer), d_gains, d_residual


project.defvjp(lambda *operands: (project(*operands), operands), _project_backward)
