"""AKDT (Brateanu et al., 2025): Restormer with mixtures of dilated convolutions."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx

from dn50_jax.layers.base import Features, Layer, check_heads
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, Normal, parameter
from dn50_jax.models.restormer import Restormer, RestormerShapeConfig
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.float32 import scaled
from dn50_jax.ops.restormer import channel_attention


@dataclasses.dataclass(frozen=True, kw_only=True)
class AKDTConfig(RestormerShapeConfig):
    width: int = 34
    blocks: tuple[int, int, int, int] = (1, 2, 2, 4)
    refinement_blocks: int = 3

    usually_clipped = False

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        inner = shapes.under("transformer")
        return cls(**cls.read_sizes(inner)) if inner.has("latent.0.attn.ldr_qkv") else None

    def block(self, width: int, level: int) -> Layer:
        return Block(self, width, self.heads[level])

    def declare(self) -> AKDT:
        return AKDT(self)


class DilationMixture(Layer):
    def __init__(self, inputs: int, width: int, dilations: tuple[int, ...]) -> None:
        self.input_conv = Conv(inputs, width, 1, bias=False)
        self.conv_layers = nnx.List(
            [Conv(width, width, 3, dilation=d, bias=False) for d in dilations]
        )
        self.combine_weights = parameter((len(dilations),), Normal(1))
        self.output_conv = Conv(width, width, 1, bias=False)

    def __call__(self, x: Features) -> Features:
        z, shares = self.input_conv(x), jax.nn.softmax(self.combine_weights[...])
        first, *others = (scaled(conv(z), shares[n]) for n, conv in enumerate(self.conv_layers))
        return self.output_conv(sum(others, first))


class NoiseEstimator(Layer):
    torch_names = {"near": "noise_est_local", "far": "noise_est_global"}

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        self.near = DilationMixture(inputs, width, (1, 2, 3))
        self.far = DilationMixture(inputs, width, (5, 7, 9))
        self.out_conv = Conv(2 * width, outputs, 1)

    def __call__(self, x: Features) -> Features:
        return self.out_conv(jnp.concatenate([self.near(x), self.far(x)], -1))


class Block(Layer):
    torch_names = {
        "norm1": "norm1.body",
        "norm2": "norm2.body",
        "qkv": "attn.ldr_qkv",
        "temperature": "attn.temperature",
        "project_out": "attn.project_out",
        "expand": "ffn.project_in",
        "estimate": "ffn.ldr",
        "contract": "ffn.project_out",
    }

    def __init__(self, config: AKDTConfig, width: int, heads: int) -> None:
        check_heads(width, heads)
        hidden, inner, bias = int(width * config.expansion), width // 4, config.conv_bias
        self.norm1, self.norm2 = (LayerNorm(width, bias=config.norm_bias) for _ in range(2))
        self.qkv = NoiseEstimator(width, inner, 3 * width)
        self.temperature = parameter((heads,), ONES, torch_shape=(heads, 1, 1))
        self.project_out = Conv(width, width, 1, bias=bias)
        self.expand = Conv(width, 2 * hidden, 1, bias=bias)
        self.estimate = NoiseEstimator(2 * hidden, inner, 2 * hidden)
        self.contract = Conv(hidden, width, 1, bias=bias)

    def __call__(self, x: Features) -> Features:
        queries, keys, values = jnp.split(self.qkv(self.norm1(x)), 3, axis=-1)
        temperature, projection = self.temperature[...], self.project_out.arrays
        x += channel_attention(self.mode, queries, keys, values, temperature, projection)
        gate, signal = jnp.split(self.estimate(self.expand(self.norm2(x))), 2, axis=-1)
        return x + self.contract(gelu(gate) * signal)


class AKDT(Restormer):
    def torch_name(self, attribute: str) -> str:
        return f"transformer.{super().torch_name(attribute)}"
