"""Several plain U-Nets in a row, each of which adds a correction to what it is given."""

import dataclasses
from typing import Self

from dn50_jax.layers.stack import Stack
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.scunet import SCUNetConfig
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.unet import UNetConfig, UNetShape


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNetChainConfig(Config):
    width: int = 32
    links: int = 3
    # A network whose output the chain reads, in place of the noisy image.
    front: SCUNetConfig | None = None

    presets = {"tiny": {"width": 4, "links": 2}}
    padding = "edge"

    @property
    def size_multiple(self) -> int:
        return UNetConfig().size_multiple

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("unets.0.upconv4"):
            return None
        front = SCUNetConfig.from_shapes(shapes.under("front"))
        return cls(
            channels=shapes.channels("unets.0.enc1.0"),
            width=shapes.outputs("unets.0.enc1.0"),
            links=shapes.count("unets"),
            front=front,
        )

    def declare(self) -> UNetChain:
        return UNetChain(self)


class ResidualUNet(UNetShape):
    def __call__(self, x: Images) -> Images:
        return x + self.transform(x)


class UNetChain(Network):
    def __init__(self, config: UNetChainConfig) -> None:
        self.config = config
        self.unets = Stack(ResidualUNet(config.channels, config.width), config.links)
        self.front = config.front.declare() if config.front else None

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return self.unets(x if self.front is None else self.front(x))
