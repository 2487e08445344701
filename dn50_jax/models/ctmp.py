"""CTMP: PromptIR with channel gates in its blocks and multi-scale attention in its prompts.

Its authors published no code. This follows their report, and matches its complexity figures.
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.norms import GroupNorm
from dn50_jax.layers.resample import spatial_mean
from dn50_jax.layers.restormer_block import RestormerBlock
from dn50_jax.models.promptir import Prompt, PromptShapeConfig
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.float32 import in_float32, scaled


@dataclasses.dataclass(frozen=True, kw_only=True)
class CTMPConfig(PromptShapeConfig):
    attention_groups: int = 8
    gate_reduction: int = 16

    presets = {
        "tiny": {**PromptShapeConfig.presets["tiny"], "attention_groups": 2, "gate_reduction": 2}
    }

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("prompt1.ema"):
            return None
        sizes = cls.read_sizes(shapes)
        return cls(
            **sizes,
            attention_groups=sizes["prompt_widths"][0] // shapes.outputs("prompt1.ema.gn"),
            gate_reduction=shapes.inputs("latent.0.ca.fc1") // shapes.outputs("latent.0.ca.fc1"),
        )

    def block(self, width: int, level: int) -> Layer:
        return GatedBlock(self, width, self.heads[level])

    def make_prompt(self, inputs: int, width: int, side: int, components: int) -> Prompt:
        return AttentivePrompt(inputs, width, side, components, self.attention_groups)


class GatedBlock(RestormerBlock):
    torch_names = {**RestormerBlock.torch_names, "squeeze": "ca.fc1", "excite": "ca.fc2"}

    def __init__(self, config: CTMPConfig, width: int, heads: int) -> None:
        super().__init__(width, heads, activation=jax.nn.leaky_relu, **config.block_options)
        self.squeeze = Linear(width, width // config.gate_reduction, bias=False)
        self.excite = Linear(width // config.gate_reduction, width, bias=False)

    def __call__(self, x: Features) -> Features:
        x = self.attn(x, self.norm1)
        x += scaled(x, jax.nn.sigmoid(self.excite(jax.nn.relu(self.squeeze(spatial_mean(x))))))
        return self.ffn(x, self.norm2)


class MultiScaleAttention(Layer):
    """Efficient multi-scale attention (Ouyang et al., 2023). All groups share its weights."""

    def __init__(self, width: int, groups: int) -> None:
        size, self.groups = width // groups, groups
        self.gn, self.conv1x1, self.conv3x3 = (
            GroupNorm(size, size),
            Conv(size, size, 1),
            Conv(size, size, 3),
        )

    def __call__(self, x: Features) -> Features:
        grouped = jnp.concatenate(jnp.split(x, self.groups, axis=-1))
        rows, columns = (
            jax.nn.sigmoid(self.conv1x1(grouped.mean(axis, keepdims=True))) for axis in (2, 1)
        )
        wide, local = self.gn(scaled(scaled(grouped, rows), columns)), self.conv3x3(grouped)
        gated = scaled(grouped, _crossed_gate(wide, local))
        return jnp.concatenate(jnp.split(gated, self.groups), axis=-1)


@in_float32
def _crossed_gate(wide: Features, local: Features) -> Features:
    """A spatial gate: each branch's channels, weighted by the softmax of the other's means."""
    crossed = (
        jax.nn.softmax(spatial_mean(wide)) * local + jax.nn.softmax(spatial_mean(local)) * wide
    )
    return jax.nn.sigmoid(crossed.sum(-1, keepdims=True))


class AttentivePrompt(Prompt):
    def __init__(self, inputs: int, width: int, side: int, components: int, groups: int) -> None:
        super().__init__(inputs, width, side, components)
        self.ema = MultiScaleAttention(width, groups)

    def refine(self, prompt: Features) -> Features:
        return self.ema(prompt)
