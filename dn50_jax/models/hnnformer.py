"""HNNFormer: three scales that pass features down and up again, with window attention at each.

The report gives an outline only. The blocks are Xformer's, and the sizes are ours.
"""

import dataclasses
from typing import Self

from flax import nnx

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.resample import average_pool
from dn50_jax.layers.restormer_block import Downsample, RestormerBlock, Upsample
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.layers.swin_block import SwinBlock, alternate_shifts
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.activations import gelu

EXPANSION = 2.66


@dataclasses.dataclass(frozen=True, kw_only=True)
class HNNFormerConfig(Config):
    width: int = 48
    # Each scale has twice the width and twice the heads of the one before.
    scales: int = 3
    spatial_blocks: int = 4
    fusion_blocks: int = 4
    window: int = 16

    presets = {"tiny": {"width": 8, "spatial_blocks": 2, "fusion_blocks": 1, "window": 4}}
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return 2 ** (self.scales - 1)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("scales.0.context"):
            return None
        rows, _ = shapes["scales.0.attention.0.attn.relative_position_bias_table"]
        return cls(
            channels=shapes.channels("scales.0.embed"),
            width=shapes.inputs("output"),
            scales=shapes.count("scales"),
            spatial_blocks=shapes.count("scales.0.attention"),
            fusion_blocks=shapes.count("fusion"),
            window=(round(rows**0.5) + 1) // 2,
        )

    def declare(self) -> HNNFormer:
        return HNNFormer(self)


class Residual(Layer):
    def __init__(self, width: int) -> None:
        self.body = Chain(Conv(width, width, 3), gelu, Conv(width, width, 3))

    def __call__(self, x: Features) -> Features:
        return x + self.body(x)


class Scale(Layer):
    def __init__(self, config: HNNFormerConfig, level: int) -> None:
        width, self.window = config.width << level, config.window
        self.embed = Conv(config.channels, width, 3)
        self.encoder, self.decoder = Residual(width), Residual(width)
        block = SwinBlock(width, 1 << level, config.window, EXPANSION)
        self.attention, self.context = Stack(block, config.spatial_blocks), Conv(width, width, 3)
        self.to_full_size = Chain(*(Upsample(width >> step) for step in range(level)))

    def deepen(self, shallow: Features) -> Features:
        shift = self.window // 2 if min(shallow.shape[1:3]) > self.window else 0
        variation = alternate_shifts(shift, self.attention.depth)
        return shallow + self.context(self.attention(shallow, variation=variation))


class HNNFormer(Network):
    def __init__(self, config: HNNFormerConfig) -> None:
        self.config, width = config, config.width
        self.scales = nnx.List([Scale(config, level) for level in range(config.scales)])
        self.downs = nnx.List([Downsample(width << n) for n in range(config.scales - 1)])
        self.ups = nnx.List([Upsample(2 * width << n) for n in range(config.scales - 1)])
        block = RestormerBlock(width, 1, expansion=EXPANSION, conv_bias=False, norm_bias=True)
        self.fusion = Stack(block, config.fusion_blocks)
        self.output = Conv(width, config.channels, 3)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        finest, *coarser = self.scales
        image, shallow = x, [finest.encoder(finest.embed(x))]
        for scale, down in zip(coarser, self.downs, strict=True):
            image = average_pool(image)
            shallow.append(scale.encoder(scale.embed(image) + down(shallow[-1])))

        *finer, coarsest = self.scales
        decoded = coarsest.decoder(coarsest.deepen(shallow.pop()))
        merged = coarsest.to_full_size(decoded)
        for scale, up in zip(finer[::-1], list(self.ups)[::-1], strict=True):
            decoded = scale.decoder(scale.deepen(shallow.pop()) + up(decoded))
            merged += scale.to_full_size(decoded)
        return x + self.output(self.fusion(merged))
