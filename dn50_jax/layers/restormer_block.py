"""Restormer's transformer block and its resampling layers, which six networks share."""

import jax

from dn50_jax.layers.base import Features, Layer, check_heads
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, parameter
from dn50_jax.layers.resample import pixel_shuffle, pixel_unshuffle
from dn50_jax.layers.tlc import over_regions
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.arrays import Activation, Expansion
from dn50_jax.ops.convolution import expand
from dn50_jax.ops.restormer import channel_attention, gated_feed_forward, transposed_attention


class TransposedAttention(Layer):
    """Adds attention between the channels of `norm(x)` to x.

    With a `region`, inference attends within squares of that side (TLC).
    """

    def __init__(self, width: int, heads: int, *, bias: bool, region: int | None) -> None:
        check_heads(width, heads)
        self.region = region
        self.temperature = parameter((heads,), ONES, torch_shape=(heads, 1, 1))
        self.qkv = Conv(width, 3 * width, 1, bias=bias)
        self.qkv_dwconv = Conv.depthwise(3 * width, bias=bias)
        self.project_out = Conv(width, width, 1, bias=bias)

    @jax.named_scope("channel_attention")
    def __call__(self, x: Features, norm: LayerNorm) -> Features:
        expansion = Expansion(norm.arrays, self.qkv.arrays, self.qkv_dwconv.arrays)
        temperature, projection = self.temperature[...], self.project_out.arrays
        if not self.region or self.mode.training or self.region >= max(x.shape[1:3]):
            return transposed_attention(self.mode, x, expansion, temperature, projection)

        def attend(queries: Features, keys: Features, values: Features) -> Features:
            return channel_attention(self.mode, queries, keys, values, temperature, projection)

        return x + over_regions(attend, expand(self.mode, x, expansion, parts=3), self.region)


class GatedFeedForward(Layer):
    """Restormer's gated feed-forward network on `norm(x)`, which is added to x."""

    def __init__(self, width: int, hidden: int, *, bias: bool, activation: Activation) -> None:
        self.project_in = Conv(width, 2 * hidden, 1, bias=bias)
        self.dwconv = Conv.depthwise(2 * hidden, bias=bias)
        self.project_out = Conv(hidden, width, 1, bias=bias)
        self.activation = activation

    @jax.named_scope("feed_forward")
    def __call__(self, x: Features, norm: LayerNorm) -> Features:
        expansion = Expansion(norm.arrays, self.project_in.arrays, self.dwconv.arrays)
        return gated_feed_forward(self.mode, x, expansion, self.project_out.arrays, self.activation)


class RestormerBlock(Layer):
    torch_names = {"norm1": "norm1.body", "norm2": "norm2.body"}

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        expansion: float,
        conv_bias: bool,
        norm_bias: bool,
        activation: Activation = gelu,
        region: int | None = None,
    ) -> None:
        hidden = int(width * expansion)
        self.norm1 = LayerNorm(width, bias=norm_bias)
        self.attn = TransposedAttention(width, heads, bias=conv_bias, region=region)
        self.norm2 = LayerNorm(width, bias=norm_bias)
        self.ffn = GatedFeedForward(width, hidden, bias=conv_bias, activation=activation)

    def __call__(self, x: Features) -> Features:
        return self.ffn(self.attn(x, self.norm1), self.norm2)


class Downsample(Layer):
    """Halves the height and width, and doubles the channels."""

    torch_names = {"conv": "body.0"}

    def __init__(self, width: int) -> None:
        if width % 2:
            raise ValueError(f"the odd width {width} cannot be halved")
        self.conv = Conv(width, width // 2, 3, bias=False)

    def __call__(self, x: Features) -> Features:
        return pixel_unshuffle(self.conv(x))


class Upsample(Layer):
    """Doubles the height and width, and halves the channels."""

    torch_names = {"conv": "body.0"}

    def __init__(self, width: int) -> None:
        self.conv = Conv(width, 2 * width, 3, bias=False)

    def __call__(self, x: Features) -> Features:
        return pixel_shuffle(self.conv(x))
