"""NAFNet (Chen et al., 2022): a U-Net whose only nonlinearity is a product."""

import dataclasses
from typing import Any, Self

from pydantic import PositiveInt

from dn50_jax.layers.naf_block import NAFBlock, NAFShape
from dn50_jax.layers.stack import Stack
from dn50_jax.layers.tlc import REGIONS_PER_TILE, region_at_level
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes


@dataclasses.dataclass(frozen=True, kw_only=True)
class NAFShapeConfig(Config):
    """The sizes of any network of NAFNet's shape."""

    width: int = 64
    encoder_blocks: tuple[int, ...] = (2, 2, 4, 8)
    middle_blocks: int = 12
    decoder_blocks: tuple[int, ...] = (2, 2, 2, 2)

    presets = {
        "tiny": {"width": 16, "encoder_blocks": (1,), "middle_blocks": 1, "decoder_blocks": (1,)}
    }
    padding = "constant"
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return 2 ** len(self.encoder_blocks)

    @property
    def layout(self) -> tuple[int, int, tuple[int, ...], int, tuple[int, ...]]:
        depths = self.encoder_blocks, self.middle_blocks, self.decoder_blocks
        return self.channels, self.width, *depths

    @staticmethod
    def read_sizes(shapes: Shapes, blocks_key: str = "") -> dict[str, Any]:
        levels = range(shapes.count("downs"))
        return {
            "channels": shapes.channels("intro"),
            "width": shapes.outputs("intro"),
            "encoder_blocks": shapes.counts("encoders.{}" + blocks_key, levels),
            "middle_blocks": shapes.count("middle_blks" + blocks_key),
            "decoder_blocks": shapes.counts("decoders.{}" + blocks_key, levels),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class NAFNetConfig(NAFShapeConfig):
    # The side of TLC's pooling region at full resolution, usually 1.5 times the patch size.
    tlc_window: PositiveInt | None = None
    # Whether each gate's first half passes through SiLU. A checkpoint's keys do not show this.
    silu: bool = False

    def preferred_tile(self, training_patch: int | None) -> int | None:
        return REGIONS_PER_TILE * self.tlc_window if self.tlc_window else training_patch

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        is_nafnet = shapes.has("intro") and shapes.find(".sca.1.weight")
        return cls(**cls.read_sizes(shapes)) if is_nafnet else None

    def declare(self) -> NAFNet:
        return NAFNet(self)


class NAFNet(Network):
    torch_names = {"residual": ""}

    def __init__(self, config: NAFNetConfig) -> None:
        def stage(level: int, depth: int) -> Stack:
            region = region_at_level(config.tlc_window, level)
            return Stack(NAFBlock(config.width << level, region, silu=config.silu), depth)

        self.config = config
        self.residual = NAFShape(*config.layout, stage)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return x + self.residual(x)
