"""The winning entry: a Restormer denoises, and a NAFNet adds back detail."""

import dataclasses
import math
from typing import Self

from dn50_jax.layers.parameters import ONES, Constant, parameter
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.nafnet import NAFNetConfig
from dn50_jax.models.restormer import RestormerConfig
from dn50_jax.models.shapes import Shapes


@dataclasses.dataclass(frozen=True, kw_only=True)
class HybridConfig(Config):
    transformer: RestormerConfig = RestormerConfig()
    detail: NAFNetConfig = NAFNetConfig()

    presets = {"tiny": {"transformer": transformer.preset("tiny"), "detail": detail.preset("tiny")}}
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return math.lcm(self.transformer.size_multiple, self.detail.size_multiple)

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        transformer = RestormerConfig.from_shapes(shapes.under("srhnet"))
        detail = NAFNetConfig.from_shapes(shapes.under("srcnet"))
        if transformer and detail:
            return cls(channels=transformer.channels, transformer=transformer, detail=detail)
        return None

    def declare(self) -> Hybrid:
        return Hybrid(self)


class Hybrid(Network):
    torch_names = {"transformer": "srhnet", "detail": "srcnet"}

    def __init__(self, config: HybridConfig) -> None:
        self.config, channels = config, config.channels
        self.transformer = config.transformer.declare()
        self.detail = config.detail.declare().residual
        self.beta = parameter((channels,), ONES, torch_shape=(1, channels, 1, 1))
        self.gamma = parameter((channels,), Constant(0.1), torch_shape=(1, channels, 1, 1))

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        denoised = self.beta[...] * self.transformer.forward(x, levels, key)
        return denoised + self.gamma[...] * self.detail(denoised)
