"""SGN (Gu et al., 2019), the challenge's baseline: each coarser scale guides the next finer one."""

import dataclasses
import math
from typing import Self

import jax.numpy as jnp
from flax import nnx

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.parameters import Normal
from dn50_jax.layers.resample import pixel_shuffle, space_to_depth
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.activations import leaky_relu

COARSEST = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class SGNConfig(Config):
    width: int = 32
    guide_blocks: int = 3
    main_blocks: int = 2

    presets = {"tiny": {"width": 8, "guide_blocks": 1, "main_blocks": 1}}

    @property
    def size_multiple(self) -> int:
        return 2**COARSEST

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("lrhead1"):
            return None
        blocks = {"guide_blocks": shapes.count("lrbody1"), "main_blocks": shapes.count("body1")}
        return cls(channels=shapes.channels("head.0"), width=shapes.outputs("head.0"), **blocks)

    def declare(self) -> SGN:
        return SGN(self)


def _conv(inputs: int, outputs: int) -> Conv:
    """A 3×3 convolution with Xavier initialisation."""
    return Conv(inputs, outputs, 3, init=Normal(math.sqrt(2 / (9 * (inputs + outputs)))))


class Activated(Layer):
    torch_names = {"conv": "body.0"}

    def __init__(self, inputs: int, outputs: int) -> None:
        self.conv = _conv(inputs, outputs)

    def __call__(self, x: Features) -> Features:
        return leaky_relu(self.conv(x))


class Branch(Layer):
    torch_names = {
        "head": "lrhead{}.0",
        "merge": "lrhead{}_0.0",
        "body": "lrbody{}",
        "close": "lrbody{}1.0",
        "tail": "lrtail{}.0",
    }

    def __init__(self, config: SGNConfig, scale: int) -> None:
        self.scale, width = scale, config.width << scale
        self.head = _conv(config.channels * 4**scale, width)
        self.merge = Activated(width * 3 // 2, width) if scale < COARSEST else None
        self.body = nnx.List([Activated(width, width) for _ in range(config.guide_blocks)])
        self.close, self.tail = _conv(width, width), Activated(width, width)

    def torch_name(self, attribute: str) -> str:
        return self.torch_names[attribute].format(self.scale)

    def __call__(self, x: Images, guide: Features | None) -> Features:
        for _ in range(self.scale):
            x = space_to_depth(x)
        entry = leaky_relu(self.head(x))
        if self.merge is not None and guide is not None:
            entry = self.merge(jnp.concatenate([entry, guide], -1))
        z = entry
        for layer in self.body:
            z = layer(z)
        return pixel_shuffle(self.tail(entry + self.close(z)))


class SGN(Network):
    torch_names = {
        **dict.fromkeys(("half", "quarter", "eighth"), ""),
        "head": "head.0",
        "merge": "body0.0",
        "body": "body1",
        "tail": "tail.0",
        "upsampler": "upsampler.0.0",
    }

    def __init__(self, config: SGNConfig) -> None:
        self.config, width = config, config.width
        self.half, self.quarter, self.eighth = (Branch(config, scale) for scale in (1, 2, 3))
        self.head, self.merge = _conv(config.channels, width), Activated(width * 3 // 2, width)
        self.body = nnx.List([Activated(width, width) for _ in range(config.main_blocks)])
        self.tail = _conv(width, config.channels)
        # Never called, but the organisers' checkpoint holds it.
        self.upsampler = _conv(width, config.channels)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        guide = self.half(x, self.quarter(x, self.eighth(x, None)))
        z = self.merge(jnp.concatenate([guide, leaky_relu(self.head(x))], -1))
        for layer in self.body:
            z = layer(z)
        return x + self.tail(z)
