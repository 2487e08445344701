"""RCAN (Zhang et al., 2018) as a denoiser: no mean shift, no upsampler and no image skip."""

import dataclasses
from typing import Self

import jax

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.squeeze import SqueezeExcite
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes


@dataclasses.dataclass(frozen=True, kw_only=True)
class RCANConfig(Config):
    width: int = 64
    groups: int = 10
    blocks: int = 20
    squeezed_width: int = 4

    presets = {"tiny": {"width": 16, "groups": 1, "blocks": 2}}
    pools_globally = True

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has(block := "body.0.residual_group.0.rcab"):
            return None
        return cls(
            channels=shapes.channels("conv_first"),
            width=shapes.outputs("conv_first"),
            groups=shapes.count("body"),
            blocks=shapes.count("body.0.residual_group"),
            squeezed_width=shapes.outputs(f"{block}.3.attention.1"),
        )

    def declare(self) -> RCAN:
        return RCAN(self)


class Block(Layer):
    def __init__(self, config: RCANConfig) -> None:
        first, second = (Conv(config.width, config.width, 3) for _ in range(2))
        self.rcab = Chain(
            first, jax.nn.relu, second, SqueezeExcite(config.width, config.squeezed_width)
        )

    def __call__(self, x: Features) -> Features:
        return x + self.rcab(x)


class Group(Layer):
    def __init__(self, config: RCANConfig) -> None:
        self.residual_group = Stack(Block(config), config.blocks)
        self.conv = Conv(config.width, config.width, 3)

    def __call__(self, x: Features) -> Features:
        return x + self.conv(self.residual_group(x))


class RCAN(Network):
    def __init__(self, config: RCANConfig) -> None:
        self.config, width = config, config.width
        self.conv_first = Conv(config.channels, width, 3)
        self.body = Stack(Group(config), config.groups)
        self.conv_after_body = Conv(width, width, 3)
        self.conv_last = Conv(width, config.channels, 3)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        shallow = self.conv_first(x)
        return self.conv_last(shallow + self.conv_after_body(self.body(shallow)))
