"""HAT (Chen et al., 2023): SwinIR with a convolutional branch and overlapping attention."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import parameter
from dn50_jax.layers.squeeze import SqueezeExcite
from dn50_jax.layers.stack import Chain
from dn50_jax.layers.swin_block import Mlp, SwinBlock, Variation
from dn50_jax.layers.window_attention import TRANSFORMER_INIT, WindowAttention
from dn50_jax.models.base import Images, Key
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.swinir import FIRST_BLOCK, Group, SwinShape, SwinShapeConfig
from dn50_jax.ops import windows
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.swin import attend


@dataclasses.dataclass(frozen=True, kw_only=True)
class HATConfig(SwinShapeConfig):
    # The channels inside the convolutional branch, and inside its squeeze-and-excitation.
    compressed_width: int = 60
    squeezed_width: int = 6
    conv_scale: float = 0.01
    # The side of the window of keys in overlapping attention.
    wide_window: int = 24
    # None uses SwinIR's denoising head, whose output is added to the input. A width gives the head
    # of the super-resolution class at scale 1, which has no skip from the image.
    head_width: int | None = None

    presets = {
        "tiny": {"width": 16, "blocks": (2,), "heads": (2,), "window": 4}
        | {"compressed_width": 8, "squeezed_width": 4, "wide_window": 6}
    }
    pools_globally = True

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has(branch := f"{FIRST_BLOCK}.conv_block.cab"):
            return None
        sizes = cls.read_sizes(shapes, "blocks", "attn", "mlp.fc2")
        rows, _ = shapes["layers.0.residual_group.overlap_attn.relative_position_bias_table"]
        head = "conv_before_upsample.0"
        return cls(
            **sizes,
            compressed_width=shapes.outputs(f"{branch}.0"),
            squeezed_width=shapes.outputs(f"{branch}.3.attention.1"),
            wide_window=math.isqrt(rows) + 1 - sizes["window"],
            head_width=shapes.outputs(head) if shapes.has(head) else None,
        )

    def declare(self) -> HAT:
        return HAT(self)


class HybridAttentionBlock(SwinBlock):
    torch_names = {"branch": "conv_block.cab"}
    attention_type = WindowAttention

    def __init__(self, config: HATConfig, heads: int) -> None:
        width, inner = config.width, config.compressed_width
        super().__init__(width, heads, config.window, config.expansion, TRANSFORMER_INIT)
        squeeze = SqueezeExcite(width, config.squeezed_width)
        self.branch = Chain(Conv(width, inner, 3), gelu, Conv(inner, width, 3), squeeze)
        self.conv_scale = config.conv_scale

    def mix(self, x: Features, variation: Variation) -> Features:
        normalized = self.norm1(x)
        attended = variation.drop(0, self.attn(normalized, variation.shift))
        return x + (attended + self.conv_scale * self.branch(normalized))


def overlap_index(window: int, wide: int) -> np.ndarray:
    """The authors' index into the bias table. Its negative entries count from the table's end."""
    dy, dx = window - wide + 1 - windows.offsets(window, wide)
    return dy * (window + wide - 1) + dx


class OverlappingAttention(Layer):
    torch_names = {"table": "relative_position_bias_table"}

    def __init__(self, config: HATConfig, heads: int) -> None:
        width, self.window, self.wide = config.width, config.window, config.wide_window
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.qkv = Linear(width, 3 * width, init=TRANSFORMER_INIT)
        self.proj = Linear(width, width, init=TRANSFORMER_INIT)
        self.table = parameter(((self.window + self.wide - 1) ** 2, heads), TRANSFORMER_INIT)
        self.mlp = Mlp(width, int(width * config.expansion), TRANSFORMER_INIT)

    @jax.named_scope("overlapping_attention")
    def __call__(self, x: Features) -> Features:
        queries, *others = jnp.split(self.qkv(self.norm1(x)), 3, axis=-1)
        keys, values = (windows.widened_windows(other, self.window, self.wide) for other in others)
        bias = self.table[...].T[:, overlap_index(self.window, self.wide)]
        attended = attend(self.mode, windows.partition(queries, self.window), keys, values, bias)
        x += windows.reassemble(self.proj(attended), self.window, *x.shape[1:3])
        return self.mlp(x, self.norm2)


class HATGroup(Group):
    torch_names = {**Group.torch_names, "overlap": "residual_group.overlap_attn"}

    def __init__(self, config: HATConfig, depth: int, heads: int) -> None:
        super().__init__(HybridAttentionBlock(config, heads), depth, config.width)
        self.overlap = OverlappingAttention(config, heads)

    def __call__(self, x: Features, variation: Variation, key: Key) -> Features:
        return x + self.conv(self.overlap(self.blocks(x, variation=variation)))


class HAT(SwinShape):
    config: HATConfig

    def __init__(self, config: HATConfig) -> None:
        super().__init__(config, lambda depth, heads: HATGroup(config, depth, heads))
        if width := config.head_width:
            self.conv_before_upsample = Chain(Conv(config.width, width, 3), jax.nn.leaky_relu)
            self.conv_last = Conv(width, config.channels, 3)

    def reconstruct(self, centered: Images, features: Features) -> Images:
        if self.config.head_width:
            return self.conv_last(self.conv_before_upsample(features))
        return super().reconstruct(centered, features)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        window, wide = self.config.window, self.config.wide_window
        return {
            "relative_position_index_SA": windows.relative_index(window),
            "relative_position_index_OCA": overlap_index(window, wide),
        }
