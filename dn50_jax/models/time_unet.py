"""Sky-D's U-Net, from Corruption2Self (Tu et al., 2025), with every block conditioned on σ."""

import dataclasses
import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import pywt
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.embedding import sinusoidal
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.norms import GroupNorm
from dn50_jax.layers.parameters import ONES, parameter
from dn50_jax.layers.resample import pixel_unshuffle, repeat_pixels
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.float32 import biased, in_float32
from dn50_jax.pixels import to_unit

HEADS, NORM_GROUPS = 4, 8
# The median magnitude of a standard normal draw.
NORMAL_MEDIAN = 0.6744897501960817


@dataclasses.dataclass(frozen=True, kw_only=True)
class TimeUNetConfig(Config):
    width: int = 64
    # The width after each downward stage, as a multiple of `width`.
    multipliers: tuple[int, ...] = (1, 2, 4, 8)
    head_width: int = 32
    # Whether to use the wavelet estimate of σ that the team's weights expect. Clipping lowers it.
    wavelet_sigma: bool = False

    presets = {"tiny": {"width": 16, "multipliers": (1, 2), "head_width": 4}}
    takes_sigma = True
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.multipliers) - 1)

    def sigma_for(self, picture: np.ndarray, sigma: float) -> float:
        if not self.wavelet_sigma:
            return sigma
        details = (pywt.dwtn(to_unit(plane), "db2")["dd"] for plane in np.moveaxis(picture, -1, 0))
        medians = [np.median(np.abs(d[d != 0])) if d.any() else 0.0 for d in details]
        return 255 * float(np.mean(medians)) / NORMAL_MEDIAN

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("mid_attn.time_query_conv"):
            return None
        width, stages = shapes.outputs("init_conv"), range(1, shapes.count("downs"))
        blocks = [*(f"downs.{stage}.0" for stage in stages), "mid_block1"]
        return cls(
            channels=shapes.channels("init_conv"),
            width=width,
            multipliers=tuple(shapes.outputs(f"{block}.block1.proj") // width for block in blocks),
            head_width=shapes.outputs("mid_attn.time_query_conv") // HEADS,
            wavelet_sigma=True,
        )

    def declare(self) -> TimeUNet:
        return TimeUNet(self)


class TimedBlock(Layer):
    torch_names = {
        "modulation": "mlp.1",
        "conv1": "block1.proj",
        "norm1": "block1.norm",
        "conv2": "block2.proj",
        "norm2": "block2.norm",
    }

    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        self.modulation = Linear(time_width, 2 * outputs)
        self.conv1, self.norm1 = Conv(inputs, outputs, 3), GroupNorm(outputs, NORM_GROUPS)
        self.conv2, self.norm2 = Conv(outputs, outputs, 3), GroupNorm(outputs, NORM_GROUPS)
        self.res_conv = Conv(inputs, outputs, 1) if inputs != outputs else None

    def __call__(self, x: Features, time: Features) -> Features:
        scale, shift = jnp.split(self.modulation(jax.nn.silu(time)), 2, axis=-1)
        z = _modulated_silu(self.norm1(self.conv1(x)), scale, shift)
        return jax.nn.silu(self.norm2(self.conv2(z))) + (
            x if self.res_conv is None else self.res_conv(x)
        )


@in_float32
def _modulated_silu(x: Features, scale: Features, shift: Features) -> Features:
    return jax.nn.silu(x * (1 + scale) + shift)


class HeadAttention(Layer):
    """Attention between the heads at each pixel. As in the team's code, pixels do not interact."""

    torch_names = {"gain": "norm.g"}

    def __init__(self, width: int, head_width: int, time_width: int) -> None:
        inner = HEADS * head_width
        self.gain = parameter((width,), ONES, torch_shape=(1, width, 1, 1))
        self.to_qkv, self.to_out = Conv(width, 3 * inner, 1, bias=False), Conv(inner, width, 1)
        self.time_query_conv, self.time_key_conv, self.time_value_conv = (
            Conv(time_width, inner, 1) for _ in range(3)
        )

    def __call__(self, x: Features, time: Features) -> Features:
        normalized = _rms_norm(x, self.gain[...])
        timers = self.time_query_conv, self.time_key_conv, self.time_value_conv
        q, k, v = (
            biased(part, timer(time)).reshape(*x.shape[:3], HEADS, -1)
            for part, timer in zip(jnp.split(self.to_qkv(normalized), 3, -1), timers, strict=True)
        )
        return self.to_out(_attend_between_heads(q, k, v).reshape(*x.shape[:3], -1))


@in_float32
def _rms_norm(x: Features, gain: Array) -> Features:
    energy = jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24)
    return x * jax.lax.rsqrt(energy) * math.sqrt(x.shape[-1]) * gain


@in_float32
def _attend_between_heads(q: Array, k: Array, v: Array) -> Array:
    # The 4×4 attention is too small to be worth a matrix product.
    logits = (q[..., :, None, :] * k[..., None, :, :]).sum(-1) / math.sqrt(q.shape[-1])
    return (jax.nn.softmax(logits)[..., None] * v[..., None, :, :]).sum(-2)


class TimeUNet(Network):
    config: TimeUNetConfig
    torch_names = {"time_in": "time_mlp.1", "time_out": "time_mlp.3"}

    def __init__(self, config: TimeUNetConfig) -> None:
        self.config, base, time_width = config, config.width, 4 * config.width
        widths = [base, *(base * multiplier for multiplier in config.multipliers)]

        def stage(inputs: int, width: int, transition: Layer) -> nnx.List:
            blocks = (TimedBlock(inputs, width, time_width) for _ in range(2))
            return nnx.List(
                [*blocks, HeadAttention(width, config.head_width, time_width), transition]
            )

        downs, ups = [], []
        for index, (fine, coarse) in enumerate(itertools.pairwise(widths)):
            is_deepest = index == len(config.multipliers) - 1
            down = Chain(pixel_unshuffle, Conv(4 * fine, coarse, 1))
            up = Chain(repeat_pixels, Conv(coarse, fine, 3))
            downs.append(stage(fine, fine, Conv(fine, coarse, 3) if is_deepest else down))
            ups.append(stage(coarse + fine, coarse, up if index else Conv(coarse, fine, 3)))
        self.downs, self.ups = nnx.List(downs), nnx.List(ups[::-1])
        self.time_in, self.time_out = Linear(base, time_width), Linear(time_width, time_width)
        self.init_conv = Conv(config.channels, base, 7)
        self.final_conv = Conv(base, config.channels, 1)
        self.mid_block1, self.mid_block2 = (
            TimedBlock(widths[-1], widths[-1], time_width) for _ in range(2)
        )
        self.mid_attn = HeadAttention(widths[-1], config.head_width, time_width)
        self.final_res_block = TimedBlock(2 * base, base, time_width)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        """Runs the U-Net on the range [−1, 1], where σ is twice as large."""
        return x + self.correction(2 * x - 1, 2 * levels) / 2

    def correction(self, x: Images, times: Levels) -> Images:
        time = self.time_out(gelu(self.time_in(sinusoidal(times, self.config.width))))
        z = self.init_conv(x)
        skips = [z]
        for first, second, attention, transition in self.downs:
            skips.append(first(z, time))
            z = second(skips[-1], time)
            skips.append(z + attention(z, time))
            z = transition(skips[-1])
        z = self.mid_block1(z, time)
        z = self.mid_block2(z + self.mid_attn(z, time), time)
        for first, second, attention, transition in self.ups:
            for block in (first, second):
                z = block(jnp.concatenate([z, skips.pop()], -1), time)
            z = transition(z + attention(z, time))
        z = self.final_res_block(jnp.concatenate([z, skips.pop()], -1), time)
        return self.final_conv(z)
