"""Swift, the bundled denoiser: a small U-Net of dense convolutions that is told σ."""

import dataclasses
import itertools
from typing import Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear, TransposedConv
from dn50_jax.layers.parameters import ZEROS, Normal
from dn50_jax.layers.resample import depth_to_space, space_to_depth
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.swift import GatedLayers, gated_block
from dn50_jax.pixels import are_grey

# Brings σ = 50 to about 1.
LEVEL_SCALE = 5
GAIN_KNEE = 0.08


@dataclasses.dataclass(frozen=True, kw_only=True)
class SwiftConfig(Config):
    # One entry for each scale, from half resolution down. The last scale has no decoder.
    widths: tuple[int, ...] = (48, 96, 128)
    encoder_blocks: tuple[int, ...] = (1, 1, 2)
    decoder_blocks: tuple[int, ...] = (1, 1)
    # Used in place of the caller's σ, by weights that find the noise's strength themselves.
    fixed_sigma: float | None = None

    presets = {
        "tiny": {"widths": (16, 32), "encoder_blocks": (1, 1), "decoder_blocks": (1,)},
        "medium": {"widths": (64, 128, 192), "encoder_blocks": (1, 2, 2), "decoder_blocks": (1, 2)},
        "large": {"widths": (64, 112, 128), "encoder_blocks": (3, 3, 4), "decoder_blocks": (3, 3)},
    }
    takes_sigma = True

    @property
    def size_multiple(self) -> int:
        return 2 ** len(self.widths)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("encoders.0.0.condition"):
            return None
        scales = range(shapes.count("encoders"))
        return cls(
            channels=shapes.outputs("tail") // 4,
            widths=tuple(shapes.outputs(f"encoders.{scale}.0.gate") for scale in scales),
            encoder_blocks=shapes.counts("encoders.{}", scales),
            decoder_blocks=shapes.counts("decoders.{}", scales[:-1]),
        )

    def declare(self) -> "Swift":
        return Swift(self)


def _conv(inputs: int, outputs: int, size: int, gain: float = 1.0, stride: int = 1) -> Conv:
    init = Normal(gain / (size * inputs**0.5))
    return Conv(inputs, outputs, size, stride=stride, bias=False, init=init)


class GatedBlock(Layer):
    def __init__(self, width: int) -> None:
        self.first, self.second = _conv(width, width, 3), _conv(width, width, 3, gain=0.6)
        self.gate = _conv(width, width, 1, gain=0.6)
        self.condition = Linear(2, width, init=ZEROS)

    def __call__(self, x: Features, condition: Array) -> Features:
        layers = GatedLayers(self.first.arrays, self.gate.arrays, self.second.arrays)
        return gated_block(self.mode, x, self.condition(condition), layers)


class Swift(Network):
    config: SwiftConfig

    def __init__(self, config: SwiftConfig) -> None:
        def stages(depths: tuple[int, ...]) -> nnx.List:
            # Not stacks: so few blocks compile at once, and run faster outside a loop.
            sizes = zip(config.widths, depths, strict=False)
            return nnx.List([nnx.List([GatedBlock(w) for _ in range(n)]) for w, n in sizes])

        self.config, widths = config, config.widths
        steps = list(itertools.pairwise(widths))
        # The head reads four pixels and two planes that describe the noise.
        self.head = _conv(4 * config.channels + 2, widths[0], 3)
        self.tail = _conv(widths[0], 4 * config.channels, 3, gain=0.05)
        self.encoders, self.decoders = stages(config.encoder_blocks), stages(config.decoder_blocks)
        self.downs = nnx.List([_conv(fine, coarse, 2, stride=2) for fine, coarse in steps])
        self.ups = nnx.List([TransposedConv(coarse, fine, bias=False) for fine, coarse in steps])

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        if self.config.fixed_sigma is not None:
            levels = jnp.full_like(levels, self.config.fixed_sigma / 255)
        levels = levels[:, None, None, None]
        # A grey picture has the same noise in all channels, which their mean does not weaken.
        is_grey = are_grey(x)
        condition = jnp.concatenate([LEVEL_SCALE * levels - 1, is_grey], -1)
        pixels = space_to_depth(2 * x - 1)
        # The first plane also shows the network where the image ends.
        planes = jnp.broadcast_to(condition + jnp.array([1, 0]), (*pixels.shape[:3], 2))

        def run(blocks: nnx.List, z: Features) -> Features:
            for block in blocks:
                z = block(z, condition)
            return z

        z, skips = run(self.encoders[0], self.head(jnp.concatenate([pixels, planes], -1))), []
        for scale, down in enumerate(self.downs):
            skips.append(z)
            z = run(self.encoders[scale + 1], down(z))
        for scale in reversed(range(len(skips))):
            z = run(self.decoders[scale], self.ups[scale](z) + skips[scale])
        # Zero without noise, so that a clean picture comes back as it is. It levels off, so that
        # the network need not learn a gain of 1/σ.
        gain = 0.5 * levels * jax.lax.rsqrt(levels**2 + GAIN_KNEE**2)
        return x + gain * depth_to_space(self.tail(z))
