"""Pureformer: a narrow Restormer with a bank of large filters before its deepest blocks."""

import dataclasses
from typing import Self

import jax.numpy as jnp

from dn50_jax.layers.base import Features
from dn50_jax.layers.linear import Conv
from dn50_jax.models.restormer import Restormer, RestormerShapeConfig
from dn50_jax.models.shapes import Shapes


@dataclasses.dataclass(frozen=True, kw_only=True)
class PureformerConfig(RestormerShapeConfig):
    width: int = 32
    norm_bias: bool = True

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        return cls(**cls.read_sizes(shapes)) if shapes.has("multi_scale_filter") else None

    def declare(self) -> Pureformer:
        return Pureformer(self)


class Pureformer(Restormer):
    torch_names = {
        **Restormer.torch_names,
        "filter5": "multi_scale_filter.conv5",
        "filter7": "multi_scale_filter.conv7",
    }

    def __init__(self, config: PureformerConfig) -> None:
        super().__init__(config)
        half = 4 * config.width
        self.filter5, self.filter7 = (Conv(2 * half, half, size, groups=half) for size in (5, 7))

    def bottleneck(self, z: Features) -> Features:
        return self.latent(jnp.concatenate([self.filter5(z), self.filter7(z)], -1))
