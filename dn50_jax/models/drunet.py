"""DRUNet (Zhang et al., 2021): a U-Net of residual blocks without biases, which takes σ."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, TransposedConv
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes, grey_or_rgb


@dataclasses.dataclass(frozen=True, kw_only=True)
class DRUNetConfig(Config):
    # The channels at each scale, from full resolution down to an eighth.
    widths: tuple[int, int, int, int] = (64, 128, 256, 512)
    # The number of blocks in each of the seven stages.
    blocks: int = 4

    presets = {"tiny": {"widths": (8, 12, 16, 24), "blocks": 1}}
    padding = "edge"
    takes_sigma = True
    usually_clipped = False

    @property
    def size_multiple(self) -> int:
        return 8

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not (shapes.has("m_head") and shapes.has("m_body.0.res")):
            return None
        stages = ("m_down1", "m_down2", "m_down3", "m_body")
        full, half, quarter, eighth = (shapes.outputs(f"{stage}.0.res.0") for stage in stages)
        return cls(
            channels=grey_or_rgb(shapes.outputs("m_tail")),
            widths=(full, half, quarter, eighth),
            blocks=shapes.count("m_body"),
        )

    def declare(self) -> DRUNet:
        return DRUNet(self)


class ResidualBlock(Layer):
    def __init__(self, width: int) -> None:
        first, second = (Conv(width, width, 3, bias=False) for _ in range(2))
        self.res = Chain(first, jax.nn.relu, second)

    def __call__(self, x: Features) -> Features:
        return x + self.res(x)


class DRUNet(Network):
    def __init__(self, config: DRUNetConfig) -> None:
        def blocks(width: int) -> Stack:
            return Stack(ResidualBlock(width), config.blocks)

        def down(fine: int, coarse: int) -> Chain:
            return Chain(blocks(fine), Conv(fine, coarse, 2, stride=2, bias=False))

        def up(coarse: int, fine: int) -> Chain:
            return Chain(TransposedConv(coarse, fine, bias=False), blocks(fine))

        self.config, (full, half, quarter, eighth) = config, config.widths
        self.m_head = Conv(config.channels + 1, full, 3, bias=False)
        self.m_down1, self.m_up1 = down(full, half), up(half, full)
        self.m_down2, self.m_up2 = down(half, quarter), up(quarter, half)
        self.m_down3, self.m_up3 = down(quarter, eighth), up(eighth, quarter)
        self.m_body = blocks(eighth)
        self.m_tail = Conv(full, config.channels, 3, bias=False)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        plane = jnp.broadcast_to(levels[:, None, None, None], (*x.shape[:3], 1))
        skips = [self.m_head(jnp.concatenate([x, plane], -1))]
        for down in (self.m_down1, self.m_down2, self.m_down3):
            skips.append(down(skips[-1]))
        z = self.m_body(skips[-1])
        for up in (self.m_up3, self.m_up2, self.m_up1, self.m_tail):
            z = up(z + skips.pop())
        return z
