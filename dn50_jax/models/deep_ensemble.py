"""Three denoisers feed a second Xformer, with their images and with their deepest features."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from flax import nnx

from dn50_jax.layers.base import Features
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.resample import average_pool, pad_to_multiple
from dn50_jax.layers.swin_block import split_key
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.mambairv2 import MambaIRv2Config
from dn50_jax.models.restormer import RestormerConfig
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.xformer import Xformer, XformerConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeepEnsembleConfig(Config):
    mamba: MambaIRv2Config = MambaIRv2Config()
    xformer: XformerConfig = XformerConfig()
    restormer: RestormerConfig = RestormerConfig()
    fuser: XformerConfig = XformerConfig()

    presets = {
        "tiny": {"mamba": mamba.preset("tiny"), "xformer": xformer.preset("tiny")}
        | {"restormer": restormer.preset("tiny"), "fuser": fuser.preset("tiny")}
    }
    pools_globally = True

    @property
    def size_multiple(self) -> int:
        return self.fuser.size_multiple

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        mamba = MambaIRv2Config.from_shapes(shapes.under("mamba"))
        xformer, fuser = (XformerConfig.from_shapes(shapes.under(n)) for n in ("xformer", "fuser"))
        restormer = RestormerConfig.from_shapes(shapes.under("restormer"))
        if mamba and xformer and restormer and fuser:
            return cls(
                channels=mamba.channels,
                mamba=mamba,
                xformer=xformer,
                restormer=restormer,
                fuser=fuser,
            )
        return None

    def declare(self) -> DeepEnsemble:
        return DeepEnsemble(self)


class Fuser(Xformer):
    def __init__(self, config: XformerConfig, foreign_width: int) -> None:
        super().__init__(config, images=4)
        width = 8 * config.width
        self.inject = nnx.List(
            [Conv(width + foreign_width, width, 1, bias=False) for _ in range(2)]
        )

    def fuse(self, images: list[Images], foreign: Features, key: Key) -> Images:
        def widen(branch: int, own: Features) -> Features:
            return self.inject[branch](jnp.concatenate([own, foreign], -1))

        return self.correction(jnp.concatenate(images, -1), key, widen)[0]


class DeepEnsemble(Network):
    config: DeepEnsembleConfig

    def __init__(self, config: DeepEnsembleConfig) -> None:
        self.config, self.mamba = config, config.mamba.declare()
        self.xformer, self.restormer = config.xformer.declare(), config.restormer.declare()
        foreign_width = config.mamba.width + 16 * config.xformer.width + 8 * config.restormer.width
        self.fuser = Fuser(config.fuser, foreign_width)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        (routing_key, fuser_key), mamba = split_key(key, 2), self.config.mamba
        padded = pad_to_multiple(x, mamba.size_multiple, mamba.padding)
        first, fine = (
            part[:, : x.shape[1], : x.shape[2]]
            for part in self.mamba.with_features(padded, routing_key)
        )
        # The members are already trained, so they get no key, which turns stochastic depth off.
        second, branches = self.xformer.with_features(x, None)
        third, latent = self.restormer.with_features(x)
        coarse = average_pool(average_pool(average_pool(fine)))
        foreign = jnp.concatenate([coarse, branches, latent], -1)
        correction = self.fuser.fuse([x, first, second, third], foreign, fuser_key)
        return (first + second + third) / 3 + correction
