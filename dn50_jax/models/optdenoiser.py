"""OptDenoiser: two Retinexformer U-Nets (Cai et al., 2023), joined by cross-attention."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import ArrayLike

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear, TransposedConv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, parameter
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.layers.window_attention import TRANSFORMER_INIT
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.restormer import channel_attention


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptDenoiserConfig(Config):
    width: int = 40
    # One entry for each scale. A stage has twice this many `Unit`s.
    blocks: tuple[int, ...] = (1, 2, 2)
    # Whether the network works on [−1, 1]. What its authors' checkpoint expects is unverified.
    centered: bool = False

    presets = {"tiny": {"width": 8, "blocks": (1, 1)}}
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.blocks) - 1)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("aoab"):
            return None
        levels = range(shapes.count("denoiser.encoder_layers"))
        blocks = shapes.counts("denoiser.encoder_layers.{}.0.blocks1", levels)
        deepest = shapes.count("denoiser.bottleneck.blocks1")
        return cls(
            channels=shapes.channels("denoiser.embedding"),
            width=shapes.outputs("denoiser.embedding"),
            blocks=(*blocks, deepest),
        )

    def declare(self) -> OptDenoiser:
        return OptDenoiser(self)


class Illumination(Layer):
    def __init__(self, channels: int, width: int) -> None:
        self.conv1, self.conv2 = Conv(channels + 1, width, 1), Conv(width, channels, 1)
        self.depth_conv = Conv(width, width, 5, groups=4)

    def __call__(self, x: Images) -> tuple[Features, Images]:
        """The illumination's features, and the image lit by it."""
        features = self.depth_conv(self.conv1(jnp.concatenate([x, x.mean(-1, keepdims=True)], -1)))
        return features, x + x * self.conv2(features)


class GuidedAttention(Layer):
    def __init__(self, width: int, heads: int) -> None:
        self.to_q, self.to_k, self.to_v = (
            Linear(width, width, bias=False, init=TRANSFORMER_INIT) for _ in range(3)
        )
        self.rescale = parameter((heads,), ONES, torch_shape=(heads, 1, 1))
        self.proj = Linear(width, width, init=TRANSFORMER_INIT)
        self.pos_emb = Chain(
            Conv.depthwise(width, bias=False), gelu, Conv.depthwise(width, bias=False)
        )

    def __call__(self, z: Features, guide: Features) -> Features:
        # Unlike in Restormer, the keys index the attention matrix's rows.
        rows, columns, values = self.to_k(z), self.to_q(z), self.to_v(z)
        attended = channel_attention(
            self.mode, rows, columns, values * guide, self.rescale[...], self.proj.arrays
        )
        return attended + self.pos_emb(values)


class Unit(Layer):
    torch_names = {"attention": "0", "norm": "1.norm", "feed_forward": "1.fn.net"}

    def __init__(self, width: int, heads: int) -> None:
        self.attention, self.norm = GuidedAttention(width, heads), LayerNorm(width)
        self.feed_forward = Chain(
            Conv(width, 4 * width, 1, bias=False),
            gelu,
            Conv.depthwise(4 * width, bias=False),
            gelu,
            Conv(4 * width, width, 1, bias=False),
        )

    def __call__(self, z: Features, guide: Features) -> Features:
        z += self.attention(z, guide)
        return z + self.feed_forward(self.norm(z))


class Stage(Layer):
    def __init__(self, config: OptDenoiserConfig, level: int) -> None:
        self.blocks1, self.blocks2 = (
            Stack(Unit(config.width << level, 1 << level), config.blocks[level]) for _ in range(2)
        )

    def __call__(self, z: Features, guide: Features) -> Features:
        return z + self.blocks2(self.blocks1(z, guide), guide)


class GuidedUNet(Layer):
    def __init__(self, config: OptDenoiserConfig) -> None:
        def encoder(level: int, width: int) -> nnx.List:
            downs = (Conv(width, 2 * width, 4, stride=2, bias=False) for _ in range(2))
            return nnx.List([Stage(config, level), *downs])

        def decoder(level: int, width: int) -> nnx.List:
            fuse = Conv(2 * width, width, 1, bias=False)
            return nnx.List([TransposedConv(2 * width, width), fuse, Stage(config, level)])

        levels = [(level, config.width << level) for level in range(len(config.blocks) - 1)]
        self.embedding = Conv(config.channels, config.width, 3, bias=False)
        self.encoder_layers = nnx.List([encoder(*level) for level in levels])
        self.bottleneck = Stage(config, len(levels))
        self.decoder_layers = nnx.List([decoder(*level) for level in reversed(levels)])
        self.mapping = Conv(config.width, config.channels, 3, bias=False)

    def __call__(self, x: Images, guide: Features) -> Images:
        z, skips = self.embedding(x), []
        for stage, down, guide_down in self.encoder_layers:
            z = stage(z, guide)
            skips.append((z, guide))
            z, guide = down(z), guide_down(guide)
        z = self.bottleneck(z, guide)
        for (up, fuse, stage), (skip, guide) in zip(self.decoder_layers, skips[::-1], strict=True):
            z = stage(fuse(jnp.concatenate([up(z), skip], -1)), guide)
        return self.mapping(z)


class CorrelationBlock(Layer):
    def __init__(self, width: int) -> None:
        self.lum, self.chrom, self.cross = (GuidedAttention(width, 1) for _ in range(3))
        self.l_norm, self.c_norm, self.cr_norm = (LayerNorm(width) for _ in range(3))

    def __call__(
        self, first: tuple[Features, Features], second: tuple[Features, Features]
    ) -> Features:
        luminance, chrominance = self.l_norm(self.lum(*first)), self.c_norm(self.chrom(*second))
        return self.cr_norm(self.cross(chrominance, luminance))


class OptDenoiser(Network):
    config: OptDenoiserConfig
    torch_names = {"first_estimator": "body.0.estimator", "first_denoiser": "body.0.denoiser"}

    def __init__(self, config: OptDenoiserConfig) -> None:
        self.config, channels, width = config, config.channels, config.width
        self.first_estimator, self.estimator, self.estimator2 = (
            Illumination(channels, width) for _ in range(3)
        )
        self.first_denoiser, self.denoiser = GuidedUNet(config), GuidedUNet(config)
        self.input1_proj, self.input1_proj2 = (Conv(channels, width, 3) for _ in range(2))
        self.aoab, self.att = CorrelationBlock(width), Conv(2 * channels, channels, 7, bias=False)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return self._both_stages(x)[1]

    def stages(
        self, x: Images, sigma: ArrayLike | None = None, key: Key = None
    ) -> tuple[Images, Images]:
        """The first stage's image and the result.

        The sides must be multiples of `size_multiple`.
        """
        return self.run(self._both_stages, x)

    def _both_stages(self, x: Images) -> tuple[Images, Images]:
        scale, offset = (2, -1) if self.config.centered else (1, 0)
        x = scale * x + offset
        features, lit = self.first_estimator(x)
        rough = lit + self.first_denoiser(lit, features)
        (features1, lit1), (features2, lit2) = self.estimator(x), self.estimator2(rough)
        guide = self.aoab((self.input1_proj(lit1), features1), (self.input1_proj2(lit2), features2))
        final = rough + self.denoiser(self.att(jnp.concatenate([lit1, lit2], -1)), guide)
        return (rough + x - offset) / scale, (final - offset) / scale
