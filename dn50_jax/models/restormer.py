"""Restormer (Zamir et al., 2022): a U-shaped transformer that attends between channels."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from pydantic import PositiveInt

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.restormer_block import Downsample, RestormerBlock, Upsample
from dn50_jax.layers.stack import Stack
from dn50_jax.layers.tlc import REGIONS_PER_TILE, region_at_level
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes

ENCODER_STAGES = ("encoder_level1", "encoder_level2", "encoder_level3", "latent")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RestormerShapeConfig(Config):
    """The sizes of any network of Restormer's shape."""

    width: int = 48
    blocks: tuple[int, int, int, int] = (4, 6, 6, 8)
    refinement_blocks: int = 4
    heads: tuple[int, int, int, int] = (1, 2, 4, 8)
    expansion: float = 2.66
    conv_bias: bool = False
    norm_bias: bool = False

    presets = {
        "tiny": {"width": 8, "blocks": (1, 1, 1, 1), "refinement_blocks": 1, "heads": (1, 1, 2, 4)}
    }
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return 8

    @staticmethod
    def read_sizes(shapes: Shapes) -> dict[str, Any]:
        return {
            "channels": shapes.channels("patch_embed.proj"),
            "width": shapes.outputs("patch_embed.proj"),
            "blocks": tuple(map(shapes.count, ENCODER_STAGES)),
            "refinement_blocks": shapes.count("refinement"),
            "heads": tuple(shapes[f"{stage}.0.attn.temperature"][0] for stage in ENCODER_STAGES),
            "expansion": shapes.expansion("ffn.project_out"),
            "conv_bias": "output.bias" in shapes,
            "norm_bias": "latent.0.norm1.body.bias" in shapes,
        }

    @property
    def block_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("expansion", "conv_bias", "norm_bias")}

    def block(self, width: int, level: int) -> Layer:
        return RestormerBlock(width, self.heads[level], **self.block_options)

    def declare(self) -> Restormer:
        return Restormer(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RestormerConfig(RestormerShapeConfig):
    # The side of TLC's attention regions at full resolution, usually 1.5 times the patch size.
    tlc_window: PositiveInt | None = None

    usually_clipped = False

    @property
    def padding(self) -> str:
        return "constant" if self.tlc_window else "reflect"

    def preferred_tile(self, training_patch: int | None) -> int | None:
        return REGIONS_PER_TILE * self.tlc_window if self.tlc_window else training_patch

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        return (
            cls(**cls.read_sizes(shapes))
            if shapes.has("encoder_level1.0.attn.qkv_dwconv")
            else None
        )

    def block(self, width: int, level: int) -> Layer:
        region = region_at_level(self.tlc_window, level)
        return RestormerBlock(width, self.heads[level], region=region, **self.block_options)


class Restormer(Network):
    torch_names = {"patch_embed": "patch_embed.proj"}

    def __init__(self, config: RestormerShapeConfig) -> None:
        self.config = config
        width, bias = config.width, config.conv_bias

        def stage(level: int, scale: int, depth: int | None = None) -> Stack:
            block = config.block(scale * width, level)
            return Stack(block, config.blocks[level] if depth is None else depth)

        self.patch_embed = Conv(config.channels, width, 3, bias=False)
        self.encoder_level1, self.down1_2 = stage(0, 1), Downsample(width)
        self.encoder_level2, self.down2_3 = stage(1, 2), Downsample(2 * width)
        self.encoder_level3, self.down3_4 = stage(2, 4), Downsample(4 * width)
        self.latent = stage(3, 8)
        self.up4_3, self.decoder_level3 = Upsample(8 * width), stage(2, 4)
        self.up3_2, self.decoder_level2 = Upsample(4 * width), stage(1, 2)
        self.up2_1, self.decoder_level1 = Upsample(2 * width), stage(0, 2)
        self.reduce_chan_level3 = Conv(8 * width, 4 * width, 1, bias=bias)
        self.reduce_chan_level2 = Conv(4 * width, 2 * width, 1, bias=bias)
        self.refinement = stage(0, 2, config.refinement_blocks)
        self.output = Conv(2 * width, config.channels, 3, bias=bias)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return self.with_features(x)[0]

    def with_features(self, x: Images) -> tuple[Images, Features]:
        """The denoised image and the deepest features. The sides must be multiples of 8."""
        skip1 = self.encoder_level1(self.patch_embed(x))
        skip2 = self.encoder_level2(self.down1_2(skip1))
        skip3 = self.encoder_level3(self.down2_3(skip2))
        z = deepest = self.bottleneck(self.down3_4(skip3))
        z = jnp.concatenate([self.up4_3(self.before_rising(z, to_level=3)), skip3], -1)
        z = self.decoder_level3(self.reduce_chan_level3(z))
        z = jnp.concatenate([self.up3_2(self.before_rising(z, to_level=2)), skip2], -1)
        z = self.decoder_level2(self.reduce_chan_level2(z))
        z = jnp.concatenate([self.up2_1(self.before_rising(z, to_level=1)), skip1], -1)
        return x + self.output(self.refinement(self.decoder_level1(z))), deepest

    def bottleneck(self, z: Features) -> Features:
        return self.latent(z)

    def before_rising(self, z: Features, to_level: int) -> Features:
        """A hook before each upsampling, where PromptIR adds its prompts."""
        return z
