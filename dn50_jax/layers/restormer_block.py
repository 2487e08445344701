"""Restormer's transformer block and its changes of scale, which six networks share."""

from collections.abc import Callable

import jax
from jaxtyping import Array

from dn50_jax.layers.activations import gelu
from dn50_jax.layers.base import Features, Layer, check_heads
from dn50_jax.layers.channel_attention import Correlation, attend, correlate
from dn50_jax.layers.convolve import convolve
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, parameter
from dn50_jax.layers.resample import pixel_shuffle, pixel_unshuffle
from dn50_jax.layers.strips import Expansion, Strip, over_strips, pad_for_simd
from dn50_jax.layers.tlc import over_windows


class TransposedAttention(Layer):
    """Adds attention between the channels of `norm(x)` to x: at inference, within each `window`."""

    def __init__(self, width: int, heads: int, *, bias: bool, window: int | None) -> None:
        check_heads(width, heads)
        self.window = window
        self.temperature = parameter((heads,), ONES, torch_shape=(heads, 1, 1))
        self.qkv = Conv(width, 3 * width, 1, bias=bias)
        self.qkv_dwconv = Conv.depthwise(3 * width, bias=bias)
        self.project_out = Conv(width, width, 1, bias=bias)

    @jax.named_scope("channel_attention")
    def __call__(self, x: Features, norm: LayerNorm) -> Features:
        expand = Expansion(self.qkv, self.qkv_dwconv, parts=3)
        if self.window and not self.mode.training and self.window < max(x.shape[1:3]):
            maps, _ = over_strips(
                lambda strip: (expand(norm(strip.with_halo), strip.inside), None),
                x,
                3 * x.shape[-1],
                self.mode,
            )
            return x + over_windows(self._attend_within, maps, self.window)

        def gather(strip: Strip) -> tuple[Features, Correlation]:
            queries, keys, values = expand(norm(strip.with_halo), strip.inside)
            return values, correlate(queries, keys, self.mode)

        values, correlation = over_strips(gather, x, 3 * x.shape[-1], self.mode)
        return x + attend(correlation, values, self.temperature[...], self.project_out)

    def _attend_within(self, queries: Features, keys: Features, values: Features) -> Features:
        correlation = correlate(queries, keys, self.mode)
        return attend(correlation, values, self.temperature[...], self.project_out)


class GatedFeedForward(Layer):
    """Adds a gated, locally filtered expansion of `norm(x)` to x."""

    def __init__(
        self, width: int, hidden: int, *, bias: bool, activation: Callable[[Array], Array]
    ) -> None:
        self.project_in = Conv(width, 2 * hidden, 1, bias=bias)
        self.dwconv = Conv.depthwise(2 * hidden, bias=bias)
        self.project_out = Conv(hidden, width, 1, bias=bias)
        self.hidden, self.activation = hidden, activation

    @jax.named_scope("feed_forward")
    def __call__(self, x: Features, norm: LayerNorm) -> Features:
        expand = Expansion(self.project_in, self.dwconv, parts=2, pad=True)
        contraction = pad_for_simd(self.project_out.weight[...], axis=2)

        def transform(strip: Strip) -> tuple[Features, None]:
            gate, signal = expand(norm(strip.with_halo), strip.inside)
            update = convolve(self.activation(gate) * signal, contraction, self.mode, padding=0)
            return strip.core + self.project_out.add_bias(update), None

        return over_strips(transform, x, 2 * self.hidden, self.mode)[0]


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
        activation: Callable[[Array], Array] = gelu,
        window: int | None = None,
    ) -> None:
        hidden = int(width * expansion)
        self.norm1 = LayerNorm(width, bias=norm_bias)
        self.attn = TransposedAttention(width, heads, bias=conv_bias, window=window)
        self.norm2 = LayerNorm(width, bias=norm_bias)
        self.ffn = GatedFeedForward(width, hidden, bias=conv_bias, activation=activation)

    def __call__(self, x: Features) -> Features:
        return self.ffn(self.attn(x, self.norm1), self.norm2)


class Downsample(Layer):
    """Half the sides and twice the width."""

    torch_names = {"conv": "body.0"}

    def __init__(self, width: int) -> None:
        if width % 2:
            raise ValueError(f"the odd width {width} cannot be halved")
        self.conv = Conv(width, width // 2, 3, bias=False)

    def __call__(self, x: Features) -> Features:
        return pixel_unshuffle(self.conv(x))


class Upsample(Layer):
    """Twice the sides and half the width."""

    torch_names = {"conv": "body.0"}

    def __init__(self, width: int) -> None:
        self.conv = Conv(width, 2 * width, 3, bias=False)

    def __call__(self, x: Features) -> Features:
        return pixel_shuffle(self.conv(x))
