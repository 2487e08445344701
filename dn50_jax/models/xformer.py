"""Xformer (Zhang et al., 2024): a channel-attention and a window-attention U-Net, side by side."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.restormer_block import Downsample, RestormerBlock, Upsample
from dn50_jax.layers.stack import Stack
from dn50_jax.layers.swin_block import SwinBlock, draw_variations, split_key
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops import windows

SPATIAL_STAGES = ("encoder1", "encoder2", "encoder3", "s_latent")


@dataclasses.dataclass(frozen=True, kw_only=True)
class XformerConfig(Config):
    width: int = 48
    channel_blocks: tuple[int, int, int] = (2, 4, 4)
    spatial_blocks: tuple[int, int, int, int] = (2, 4, 4, 6)
    refinement_blocks: int = 4
    heads: tuple[int, int, int, int] = (1, 2, 4, 8)
    windows: tuple[int, int, int, int] = (16, 16, 16, 16)
    expansion: float = 2.66
    conv_bias: bool = False
    norm_bias: bool = True
    drop_path: float = 0.1
    # A level at which this image size fits in one window never shifts. None matches the class that
    # the authors train with, where any level may.
    training_size: int | None = 128

    presets = {
        "tiny": {"width": 8, "channel_blocks": (1, 1, 1), "spatial_blocks": (2, 1, 1, 1)}
        | {"refinement_blocks": 1, "heads": (1, 1, 2, 4), "windows": (4,) * 4, "training_size": 32}
    }
    pools_globally = True
    usually_clipped = False

    @property
    def size_multiple(self) -> int:
        return 8

    def may_shift(self, level: int) -> bool:
        return self.training_size is None or self.training_size >> level > self.windows[level]

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("s_latent"):
            return None
        tables = [
            shapes[f"{stage}.0.attn.relative_position_bias_table"] for stage in SPATIAL_STAGES
        ]
        sides = [(math.isqrt(rows) + 1) // 2 for rows, _ in tables]
        # Only the published class stores masks. A file with no buffers is assumed to have its
        # training size of 8 windows.
        mask = shapes.get("encoder1.1.attn_mask")
        training_size = math.isqrt(mask[0]) * sides[0] if mask else 8 * sides[0]
        is_training_class = not mask and shapes.find(".relative_position_index")
        sizes: dict[str, Any] = {
            "channels": shapes.outputs("output"),
            "width": shapes.outputs("patch_embed.proj"),
            "channel_blocks": shapes.counts("encoder_level{}", (1, 2, 3)),
            "spatial_blocks": tuple(map(shapes.count, SPATIAL_STAGES)),
            "refinement_blocks": shapes.count("refinement"),
            "heads": tuple(heads for _, heads in tables),
            "windows": tuple(sides),
            "expansion": shapes.expansion("ffn.project_out", "mlp.fc2"),
            "conv_bias": "output.bias" in shapes,
            "norm_bias": "encoder_level1.0.norm1.body.bias" in shapes,
            "training_size": None if is_training_class else training_size,
        }
        return cls(**sizes)

    def channel_stage(self, width: int, heads: int, depth: int) -> Stack:
        biases: dict[str, Any] = {"conv_bias": self.conv_bias, "norm_bias": self.norm_bias}
        return Stack(RestormerBlock(width, heads, expansion=self.expansion, **biases), depth)

    def declare(self) -> Xformer:
        return Xformer(self)


class SpatialStage(Layer):
    torch_names = {"blocks": ""}

    def __init__(self, config: XformerConfig, level: int) -> None:
        self.config, self.level, self.window = config, level, config.windows[level]
        block = SwinBlock(config.width << level, config.heads[level], self.window, config.expansion)
        self.blocks = Stack(block, config.spatial_blocks[level])

    def __call__(self, x: Features, key: Key) -> Features:
        config, depths = self.config, self.config.spatial_blocks
        shifts = config.may_shift(self.level) and min(x.shape[1:3]) > self.window
        rates = np.linspace(0, config.drop_path, sum(depths))[sum(depths[: self.level]) :]
        variation = draw_variations(
            self.window // 2 * shifts, rates[: self.blocks.depth], x.shape[0], key, self.mode
        )
        return self.blocks(x, variation=variation)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        size = self.config.training_size
        if size is None or not self.config.may_shift(self.level):
            return {}
        side = math.ceil((size >> self.level) / self.window) * self.window
        keys = [f"{block}.attn_mask" for block in range(1, self.blocks.depth, 2)]
        return dict.fromkeys(keys, windows.stored_mask(side, self.window))


class Level(Layer):
    """Both branches' layers at one scale. `_LEVEL_KEYS` gives their PyTorch names."""

    def __init__(self, config: XformerConfig, level: int) -> None:
        width, heads, depth = (
            config.width << level,
            config.heads[level],
            config.channel_blocks[level],
        )
        self.channel_encoder = config.channel_stage(width, heads, depth)
        self.channel_decoder = config.channel_stage(width, heads, depth)
        self.spatial_encoder = SpatialStage(config, level)
        self.spatial_decoder = SpatialStage(config, level)
        self.channel_down, self.spatial_down = Downsample(width), Downsample(width)
        self.channel_up, self.spatial_up = Upsample(2 * width), Upsample(2 * width)
        self.channel_reduce = Conv(2 * width, width, 1, bias=config.conv_bias)
        self.spatial_reduce = Conv(2 * width, width, 1, bias=config.conv_bias)
        self.number = level + 1

    def torch_name(self, attribute: str) -> str:
        return _LEVEL_KEYS[attribute].format(self.number, self.number + 1)


_LEVEL_KEYS = {
    "channel_encoder": "encoder_level{0}",
    "channel_decoder": "decoder_level{0}",
    "spatial_encoder": "encoder{0}",
    "spatial_decoder": "decoder{0}",
    "channel_down": "down{0}_{1}",
    "spatial_down": "d{0}_{1}",
    "channel_up": "up{1}_{0}",
    "spatial_up": "u{1}_{0}",
    "channel_reduce": "reduce_chan_level{0}",
    "spatial_reduce": "reduce{0}",
}


class Xformer(Network):
    torch_names = {
        "patch_embed": "patch_embed.proj",
        "to_channel": "DWconvs",
        "to_spatial": "Convs",
        **dict.fromkeys(("level1", "level2", "level3"), ""),
    }

    def __init__(self, config: XformerConfig, images: int = 1) -> None:
        self.config, width = config, config.width
        self.patch_embed = Conv(images * config.channels, width, 3, bias=False)
        self.level1, self.level2, self.level3 = (Level(config, level) for level in range(3))
        self.s_latent = SpatialStage(config, 3)
        exchanged = [scale * width for scale in (2, 4, 2, 1)]
        self.to_channel = nnx.List([Conv.depthwise(channels) for channels in exchanged])
        self.to_spatial = nnx.List([Conv(channels, channels, 3) for channels in exchanged])
        self.refinement = config.channel_stage(2 * width, config.heads[0], config.refinement_blocks)
        self.output = Conv(2 * width, config.channels, 3, bias=config.conv_bias)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return self.with_features(x, key)[0]

    def with_features(self, x: Images, key: Key) -> tuple[Images, Features]:
        """The denoised image and both branches' deepest features.

        The sides must be multiples of 8.
        """
        correction, deepest = self.correction(x, key, lambda branch, features: features)
        return x + correction, deepest

    def correction(
        self, x: Features, key: Key, before_latent: Callable[[int, Features], Features]
    ) -> tuple[Images, Features]:
        scales, keys = (self.level1, self.level2, self.level3), iter(split_key(key, 7))
        exchanges = zip(self.to_channel, self.to_spatial, strict=True)

        def exchange(channel: Features, spatial: Features) -> tuple[Features, Features]:
            to_channel, to_spatial = next(exchanges)
            return channel + to_channel(spatial), spatial + to_spatial(channel)

        channel = spatial = self.patch_embed(x)
        skips = []
        for level in scales:
            channel = level.channel_encoder(channel)
            spatial = level.spatial_encoder(spatial, next(keys))
            skips.append((channel, spatial))
            channel, spatial = level.channel_down(channel), level.spatial_down(spatial)
            if level is not self.level3:
                channel, spatial = exchange(channel, spatial)
        both = jnp.concatenate([before_latent(0, channel), before_latent(1, spatial)])
        channel, spatial = jnp.split(self.s_latent(both, next(keys)), 2)
        deepest = jnp.concatenate([channel, spatial], -1)
        for level, (channel_skip, spatial_skip) in zip(scales[::-1], skips[::-1], strict=True):
            channel = level.channel_reduce(
                jnp.concatenate([level.channel_up(channel), channel_skip], -1)
            )
            spatial = level.spatial_reduce(
                jnp.concatenate([level.spatial_up(spatial), spatial_skip], -1)
            )
            if level is not self.level3:
                channel, spatial = exchange(channel, spatial)
            channel = level.channel_decoder(channel)
            spatial = level.spatial_decoder(spatial, next(keys))
        return self.output(self.refinement(jnp.concatenate([channel, spatial], -1))), deepest
