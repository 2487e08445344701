"""FFDNet (Zhang et al., 2018): plain convolutions at half resolution, which take σ as an input."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.linear import Conv
from dn50_jax.layers.resample import pixel_shuffle, pixel_unshuffle
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes

# The first kernel reads four pixels and σ, so its shape gives the number of channels.
CHANNELS_BY_KERNEL: dict[tuple[int, ...], int] = {(13, 3, 3): 3, (5, 3, 3): 1}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FFDNetConfig(Config):
    width: int = 96
    layers: int = 12

    presets = {"tiny": {"width": 24, "layers": 4}}
    padding = "edge"
    takes_sigma = True
    usually_clipped = False

    @property
    def size_multiple(self) -> int:
        return 2

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        first = shapes.get("model.0.weight", ())[1:]
        if first not in CHANNELS_BY_KERNEL:
            return None
        return cls(
            channels=CHANNELS_BY_KERNEL[first],
            width=shapes.outputs("model.0"),
            layers=(shapes.count("model") + 1) // 2,
        )

    def declare(self) -> FFDNet:
        return FFDNet(self)


class FFDNet(Network):
    def __init__(self, config: FFDNetConfig) -> None:
        pixels = 4 * config.channels
        widths = [pixels + 1, *[config.width] * (config.layers - 1)]
        hidden = (link for w in widths[:-1] for link in (Conv(w, config.width, 3), jax.nn.relu))
        self.config, self.model = config, Chain(*hidden, Conv(widths[-1], pixels, 3))

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        pixels = pixel_unshuffle(x)
        plane = jnp.broadcast_to(levels[:, None, None, None], (*pixels.shape[:3], 1))
        return pixel_shuffle(self.model(jnp.concatenate([pixels, plane], -1)))
