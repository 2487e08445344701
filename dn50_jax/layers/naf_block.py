"""NAFNet's block, and the U shape that three networks build from blocks like it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ZEROS, parameter
from dn50_jax.layers.resample import pixel_shuffle
from dn50_jax.layers.tlc import box_mean
from dn50_jax.ops import activations
from dn50_jax.ops.arrays import Expansion, Norm
from dn50_jax.ops.nafnet import ChannelMixer, mix_channels, mix_pixels


class NAFBlock(Layer):
    """NAFNet's block. With a `region`, its channel attention pools locally at inference (TLC)."""

    torch_names = {"sca": "sca.1"}

    def __init__(self, width: int, region: int | None = None, *, silu: bool = False) -> None:
        self.norm1, self.norm2 = self.make_norm(width), self.make_norm(width)
        self.conv1, self.conv2 = Conv(width, 2 * width, 1), Conv.depthwise(2 * width)
        self.sca, self.conv3 = Conv(width, width, 1), Conv(width, width, 1)
        self.conv4, self.conv5 = Conv(width, 2 * width, 1), Conv(width, width, 1)
        self.beta = parameter((width,), ZEROS, torch_shape=(1, width, 1, 1))
        self.gamma = parameter((width,), ZEROS, torch_shape=(1, width, 1, 1))
        self.region = region
        self.activation = activations.silu if silu else activations.identity

    def make_norm(self, width: int) -> Any:
        return LayerNorm(width, eps=1e-6)

    def __call__(self, x: Features, *conditions: Array) -> Features:
        return self.transform(x, self.norm1.arrays, self.norm2.arrays)

    @jax.named_scope("naf_block")
    def transform(self, x: Features, norm1: Norm, norm2: Norm) -> Features:
        expansion = Expansion(norm1, self.conv1.arrays, self.conv2.arrays)
        gated, pooled = mix_pixels(self.mode, x, expansion, self.activation)
        if self.region and not self.mode.training and self.region < max(x.shape[1:3]):
            pooled = box_mean(gated, region=self.region)
        mixer = ChannelMixer(
            projection=self.conv3.arrays,
            beta=self.beta[...],
            norm=norm2,
            widening=self.conv4.arrays,
            contraction=self.conv5.arrays,
            gamma=self.gamma[...],
        )
        return mix_channels(self.mode, x, gated, self.sca(pooled), mixer, self.activation)


class ShuffleUp(Layer):
    torch_names = {"conv": "0"}

    def __init__(self, width: int) -> None:
        self.conv = Conv(width, 2 * width, 1, bias=False)

    def __call__(self, x: Features) -> Features:
        return pixel_shuffle(self.conv(x))


class NAFShape(Layer):
    """A U-Net whose skips are added. `stage(level, depth)` makes the blocks of one level."""

    def __init__(
        self,
        channels: int,
        width: int,
        encoder_blocks: Sequence[int],
        middle_blocks: int,
        decoder_blocks: Sequence[int],
        stage: Callable[[int, int], Any],
    ) -> None:
        levels = range(len(encoder_blocks))
        if len(decoder_blocks) != len(levels):
            raise ValueError("the encoder and the decoder need as many levels as each other")
        self.intro, self.ending = Conv(channels, width, 3), Conv(width, channels, 3)
        self.encoders = nnx.List(list(map(stage, levels, encoder_blocks, strict=True)))
        self.downs = nnx.List([Conv(width << n, 2 * width << n, 2, stride=2) for n in levels])
        self.middle_blks = stage(len(levels), middle_blocks)
        self.ups = nnx.List([ShuffleUp(2 * width << n) for n in reversed(levels)])
        self.decoders = nnx.List(list(map(stage, reversed(levels), decoder_blocks, strict=True)))

    def __call__(self, x: Features, *conditions: Array) -> Features:
        x, skips = self.intro(x), []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(x, *conditions))
            x = down(skips[-1])
        x = self.middle_blks(x, *conditions)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(up(x) + skips.pop(), *conditions)
        return self.ending(x)
