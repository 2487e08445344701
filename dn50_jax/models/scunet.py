"""SCUNet (Zhang et al., 2023): a U-Net whose blocks are half convolution, half Swin."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, TransposedConv
from dn50_jax.layers.parameters import Initializer, parameter
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.layers.swin_block import Mlp, SwinBlock, Variation, alternate_shifts
from dn50_jax.layers.window_attention import TRANSFORMER_INIT, WindowAttention
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes

STAGES = ("m_down1", "m_down2", "m_down3", "m_body", "m_up3", "m_up2", "m_up1")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SCUNetConfig(Config):
    width: int = 64
    # Three stages down, the middle, and three up.
    blocks: tuple[int, int, int, int, int, int, int] = (4,) * 7
    head_width: int = 32
    window: int = 8

    presets = {"tiny": {"width": 16, "blocks": (2, 1, 1, 1, 1, 1, 1), "head_width": 8, "window": 2}}
    padding = "edge"
    usually_clipped = False

    @property
    def size_multiple(self) -> int:
        return 8 * self.window

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("m_down1.0.trans_block"):
            return None
        heads, span, _ = shapes["m_down1.0.trans_block.msa.relative_position_params"]
        width = shapes.outputs("m_head.0")
        # Every stage but the middle one also holds a resampling layer, which is not a block.
        a, b, c, d, e, f, g = (shapes.count(stage) - (stage != "m_body") for stage in STAGES)
        return cls(
            channels=shapes.channels("m_head.0"),
            width=width,
            blocks=(a, b, c, d, e, f, g),
            head_width=width // 2 // heads,
            window=(span + 1) // 2,
        )

    def declare(self) -> SCUNet:
        return SCUNet(self)


class Attention(WindowAttention):
    torch_names = {"qkv": "embedding_layer", "proj": "linear", "table": "relative_position_params"}
    mask_penalty = -math.inf

    def __init__(self, width: int, heads: int, window: int, init: Initializer | None) -> None:
        super().__init__(width, heads, window, init)
        span = 2 * window - 1
        self.table = parameter(
            (span**2, heads), TRANSFORMER_INIT, torch_axes=(1, 0), torch_shape=(heads, span, span)
        )


class NumberedMlp(Mlp):
    torch_names = {"fc1": "0", "fc2": "2"}


class TransformerHalf(SwinBlock):
    torch_names = {"norm1": "ln1", "attn": "msa", "norm2": "ln2"}
    attention_type, mlp_type = Attention, NumberedMlp


class SwinConvBlock(Layer):
    def __init__(self, width: int, config: SCUNetConfig) -> None:
        half = width // 2
        self.conv1_1, self.conv1_2 = Conv(width, width, 1), Conv(width, width, 1)
        first, second = (Conv(half, half, 3, bias=False) for _ in range(2))
        self.conv_block = Chain(first, jax.nn.relu, second)
        self.trans_block = TransformerHalf(half, half // config.head_width, config.window, 4)

    def __call__(self, x: Features, variation: Variation) -> Features:
        local, windowed = jnp.split(self.conv1_1(x), 2, axis=-1)
        halves = [local + self.conv_block(local), self.trans_block(windowed, variation)]
        return x + self.conv1_2(jnp.concatenate(halves, -1))


class SCUNet(Network):
    config: SCUNetConfig

    def __init__(self, config: SCUNetConfig) -> None:
        self.config = config
        for name, level, depth in zip(STAGES, (0, 1, 2, 3, 2, 1, 0), config.blocks, strict=True):
            width = config.width << level
            links: list[Layer] = [Stack(SwinConvBlock(width, config), depth)]
            if "down" in name:
                links.append(Conv(width, 2 * width, 2, stride=2, bias=False))
            elif "up" in name:
                links.insert(0, TransposedConv(2 * width, width, bias=False))
            setattr(self, name, Chain(*links))
        self.m_head = Chain(Conv(config.channels, config.width, 3, bias=False))
        self.m_tail = Chain(Conv(config.width, config.channels, 3, bias=False))

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        z, skips = self.m_head(x), []
        for index, (name, depth) in enumerate(zip(STAGES, self.config.blocks, strict=True)):
            if index <= STAGES.index("m_body"):
                skips.append(z)
            else:
                z += skips.pop()
            z = getattr(self, name)(z, variation=alternate_shifts(self.config.window // 2, depth))
        return self.m_tail(z + skips.pop())
