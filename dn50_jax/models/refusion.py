"""Refusion (Luo et al., 2023): a NAFNet that predicts the noise of an SDE, run backwards."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.embedding import sinusoidal
from dn50_jax.layers.linear import Linear
from dn50_jax.layers.naf_block import NAFBlock, NAFShape
from dn50_jax.layers.parameters import ONES, parameter
from dn50_jax.layers.resample import pad_to_multiple
from dn50_jax.layers.stack import Stack
from dn50_jax.models.base import Images, Key, Levels, Network
from dn50_jax.models.nafnet import NAFShapeConfig
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.time_unet import TimeUNetConfig
from dn50_jax.ops.arrays import Norm

# The SDE's decay over all its steps, exp(−dt·Σθ), which sets dt.
FINAL_DECAY = 0.04


class Schedule(NamedTuple):
    """The SDE's tables, by step from 0 to T."""

    theta: np.ndarray
    # exp(−2·dt·Σθ): the fraction of the stationary variance that has not yet been reached.
    remaining: np.ndarray
    # The standard deviation of the noise so far.
    level: np.ndarray
    # The variance that each step adds.
    added_variance: np.ndarray
    dt: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class RefusionConfig(NAFShapeConfig):
    encoder_blocks: tuple[int, ...] = (1, 1, 1, 28)
    middle_blocks: int = 1
    decoder_blocks: tuple[int, ...] = (1, 1, 1, 1)
    steps: int = 1000
    # The stationary σ, from 0 to 255.
    max_sigma: float = 70.0
    sampler: Literal["ode", "sde"] = "ode"
    # If set, this U-Net predicts the noise instead of the NAFNet.
    unet: TimeUNetConfig | None = None

    presets = {"tiny": {**NAFShapeConfig.presets["tiny"], "steps": 20}}
    takes_sigma = True
    usually_clipped = False

    @property
    def size_multiple(self) -> int:
        # Each step of the sampler pads its own input, with fresh zeros.
        return 1

    @functools.cached_property
    def schedule(self) -> Schedule:
        cosines = np.cos((np.arange(self.steps + 2) / (self.steps + 2) + 0.008) / 1.008 * np.pi / 2)
        theta = 1 - (cosines[1:] / cosines[0]) ** 2
        elapsed = np.cumsum(theta) - theta[0]
        dt, stationary = -math.log(FINAL_DECAY) / elapsed[-1], self.max_sigma / 255
        remaining = np.exp(-2 * dt * elapsed)
        level = stationary * np.sqrt(1 - remaining)
        return Schedule(theta, remaining, level, 2 * stationary**2 * theta * dt, dt)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if unet := TimeUNetConfig.from_shapes(shapes.under("unet")):
            return cls(channels=unet.channels, unet=unet)
        is_refusion = shapes.has("time_mlp") and shapes.has("intro")
        return cls(**cls.read_sizes(shapes)) if is_refusion else None

    def declare(self) -> Refusion:
        return Refusion(self)


def simple_gate(x: Array) -> Array:
    gate, signal = jnp.split(x, 2, axis=-1)
    return gate * signal


class GainNorm(Layer):
    """A layer norm whose shift and scale are modulated by the time step."""

    def __init__(self, width: int) -> None:
        self.g = parameter((width,), ONES, torch_shape=(1, width, 1, 1))

    def modulated(self, shift: Array, scale: Array) -> Norm:
        return Norm(self.g[...] * (1 + scale), shift)


class TimedNAFBlock(NAFBlock):
    torch_names = {**NAFBlock.torch_names, "modulation": "mlp.1"}

    def __init__(self, width: int, time_width: int) -> None:
        super().__init__(width)
        self.modulation = Linear(time_width // 2, 4 * width)

    def make_norm(self, width: int) -> GainNorm:
        return GainNorm(width)

    def __call__(self, x: Features, *conditions: Array) -> Features:
        (time,) = conditions
        modulation = self.modulation(simple_gate(time)).astype(jnp.float32)
        shift1, scale1, shift2, scale2 = jnp.split(modulation, 4, axis=-1)
        return self.transform(
            x, self.norm1.modulated(shift1, scale1), self.norm2.modulated(shift2, scale2)
        )


class Refusion(Network):
    config: RefusionConfig
    torch_names = {"body": "", "time_in": "time_mlp.1", "time_out": "time_mlp.3"}

    def __init__(self, config: RefusionConfig) -> None:
        def stage(level: int, depth: int) -> Stack:
            return Stack(TimedNAFBlock(width << level, 4 * width), depth)

        self.config, width = config, config.width
        self.unet = config.unet.declare() if config.unet else None
        if self.unet is None:
            self.time_in, self.time_out = Linear(width, 8 * width), Linear(4 * width, 4 * width)
            self.body = NAFShape(*config.layout, stage)

    def predict_noise(self, x: Images, steps: Float[Array, "batch"]) -> Images:
        """Predicts the standard normal noise in x, whose images are at these steps of the SDE."""
        return self.run(self._predict_noise, x, steps)

    def _predict_noise(self, x: Images, steps: Float[Array, "batch"]) -> Images:
        if self.unet is not None:
            padded = pad_to_multiple(x, self.unet.config.size_multiple, "constant")
            return self.unet.correction(padded, steps)[:, : x.shape[1], : x.shape[2]]
        time = self.time_out(simple_gate(self.time_in(sinusoidal(steps, self.config.width))))
        padded = pad_to_multiple(x, 2 ** len(self.config.encoder_blocks), "constant")
        return self.body(padded, time)[:, : x.shape[1], : x.shape[2]]

    def one_pass(self, x: Images) -> Images:
        return self.predict_noise(x, jnp.ones(x.shape[0]))

    def start_steps(self, levels: Levels) -> Array:
        """For each image, the step of the SDE whose noise level is nearest to its own."""
        wanted = jnp.maximum(1 - (levels * 255 / self.config.max_sigma) ** 2, 0) + 1e-6
        return jnp.abs(np.log(self.config.schedule.remaining) - jnp.log(wanted)[:, None]).argmin(-1)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        _, remaining, level, variance, _ = map(jnp.asarray, self.config.schedule)
        starts, is_random = self.start_steps(levels), self.config.sampler == "sde"
        key = jax.random.key(0) if key is None else key

        @jax.checkpoint
        def reverse(x: Images, step: Array) -> Images:
            score = -self.predict_noise(x, jnp.full(x.shape[0], step, jnp.float32)) / level[step]
            change = variance[step] / 2 * (remaining[step] + is_random) * score
            if is_random:
                draws = jax.random.normal(jax.random.fold_in(key, step), x.shape)
                change -= jnp.sqrt(variance[step]) * draws
            return x + jnp.where((step <= starts)[:, None, None, None], change, 0)

        # A loop of fixed length can be differentiated. Steps before the start do nothing.
        def visit(x: Images, step: Array) -> tuple[Images, None]:
            return jax.lax.cond(step <= starts.max(), reverse, lambda x, _: x, x, step), None

        return jax.lax.scan(visit, x, jnp.arange(self.config.steps, 0, -1))[0]
