"""The plain U-Net (Ronneberger et al., 2015), with a sigmoid at its end."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.base import Layer
from dn50_jax.layers.linear import Conv, TransposedConv
from dn50_jax.layers.resample import max_pool
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes

LEVELS = (1, 2, 3, 4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class UNetConfig(Config):
    width: int = 64

    presets = {"tiny": {"width": 8}}

    @property
    def size_multiple(self) -> int:
        return 2 ** len(LEVELS)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not (shapes.has("enc1") and shapes.has("upconv4")):
            return None
        return cls(channels=shapes.channels("enc1.0"), width=shapes.outputs("enc1.0"))

    def declare(self) -> UNet:
        return UNet(self)


def _double_conv(inputs: int, outputs: int) -> Chain:
    return Chain(Conv(inputs, outputs, 3), jax.nn.relu, Conv(outputs, outputs, 3), jax.nn.relu)


class UNetShape(Layer):
    def __init__(self, channels: int, first_width: int) -> None:
        inputs = channels
        for level in LEVELS:
            width = first_width << (level - 1)
            setattr(self, f"enc{level}", _double_conv(inputs, width))
            setattr(self, f"upconv{level}", TransposedConv(2 * width, width))
            setattr(self, f"dec{level}", _double_conv(2 * width, width))
            inputs = width
        self.bottleneck = _double_conv(inputs, 2 * inputs)
        self.out_conv = Conv(first_width, channels, 1)

    def transform(self, x: Images) -> Images:
        skips = []
        for level in LEVELS:
            skips.append(getattr(self, f"enc{level}")(x))
            x = max_pool(skips[-1])
        x = self.bottleneck(x)
        for level in reversed(LEVELS):
            joined = jnp.concatenate([getattr(self, f"upconv{level}")(x), skips.pop()], -1)
            x = getattr(self, f"dec{level}")(joined)
        return self.out_conv(x)


class UNet(Network, UNetShape):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__(config.channels, config.width)
        self.config = config

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return jax.nn.sigmoid(self.transform(x).astype(jnp.float32))
