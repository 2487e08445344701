"""OptiMalDiff: a Swin U-Net, then a two-scale refiner.

Its diffusion module is used only in training.
"""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.nn import relu

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, TransposedConv
from dn50_jax.layers.naf_block import NAFShape
from dn50_jax.layers.resample import average_pool, pad_to_multiple, resize
from dn50_jax.layers.stack import Chain, Stack
from dn50_jax.layers.swin_block import SwinBlock, alternate_shifts
from dn50_jax.layers.window_attention import IndexedWindowAttention
from dn50_jax.models.base import Images, Key, Levels, Network
from dn50_jax.models.nafnet import NAFShapeConfig
from dn50_jax.models.shapes import Shapes

WINDOW, HEADS, MIDDLE_HEADS, EXPANSION = 8, 4, 8, 4
REFINER_MULTIPLE = 16
DIFFUSION_BETAS = np.linspace(1e-4, 0.02, 1000, dtype=np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptiMalDiffConfig(NAFShapeConfig):
    width: int = 32
    encoder_blocks: tuple[int, ...] = (16, 16, 16, 16)
    middle_blocks: int = 1
    decoder_blocks: tuple[int, ...] = (16, 16, 16, 16)
    refiner_width: int = 64
    diffusion_width: int = 64

    presets = {
        "tiny": {**NAFShapeConfig.presets["tiny"], "width": 8, "encoder_blocks": (2,)}
        | {"refiner_width": 8, "diffusion_width": 4}
    }
    pools_globally = False

    @property
    def size_multiple(self) -> int:
        # The backbone and the refiner each pad their own input.
        return 1

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has("refine_net"):
            return None
        return cls(
            **cls.read_sizes(shapes, ".blocks"),
            refiner_width=shapes.outputs("refine_net.coarse_refine.0"),
            diffusion_width=shapes.outputs("diffusion_module.eps_model.down1.0"),
        )

    def declare(self) -> OptiMalDiff:
        return OptiMalDiff(self)


class UnmaskedAttention(IndexedWindowAttention):
    mask_penalty = 0.0


class UnmaskedBlock(SwinBlock):
    attention_type = UnmaskedAttention


class SwinStage(Layer):
    def __init__(self, width: int, heads: int, depth: int) -> None:
        self.blocks = Stack(UnmaskedBlock(width, heads, WINDOW, EXPANSION), depth)

    def __call__(self, x: Features) -> Features:
        return self.blocks(x, variation=alternate_shifts(WINDOW // 2, self.blocks.depth))


def _refiner(channels: int, width: int) -> Chain:
    layers = [
        Conv(2 * channels, width, 3),
        Conv(width, 2 * width, 3, stride=2),
        Conv(2 * width, 4 * width, 3, stride=2),
        Conv(4 * width, 4 * width, 3),
        TransposedConv(4 * width, 2 * width),
        TransposedConv(2 * width, width),
    ]
    return Chain(*(link for layer in layers for link in (layer, relu)), Conv(width, channels, 3))


class NoisePredictor(Layer):
    def __init__(self, channels: int, width: int) -> None:
        self.down1 = Chain(Conv(2 * channels, width, 3), relu)
        self.down2 = Chain(Conv(width, 2 * width, 3, stride=2), relu)
        self.down3 = Chain(Conv(2 * width, 4 * width, 3, stride=2), relu)
        self.up1 = Chain(TransposedConv(4 * width, 2 * width), relu)
        self.up2 = Chain(TransposedConv(2 * width, width), relu)
        self.out_conv = Conv(width, channels, 3)

    def __call__(self, diffused: Images, noisy: Images) -> Images:
        fine = self.down1(jnp.concatenate([diffused, noisy], -1))
        coarse = self.down2(fine)
        return self.out_conv(fine + self.up2(coarse + self.up1(self.down3(coarse))))


class OptiMalDiff(Network):
    config: OptiMalDiffConfig
    torch_names = {
        "backbone": "",
        "coarse_refiner": "refine_net.coarse_refine",
        "fine_refiner": "refine_net.fine_refine",
        "predict_noise": "diffusion_module.eps_model",
    }

    def __init__(self, config: OptiMalDiffConfig) -> None:
        def stage(level: int, depth: int) -> SwinStage:
            heads = MIDDLE_HEADS if level == len(config.encoder_blocks) else HEADS
            return SwinStage(config.width << level, heads, depth)

        self.config, self.backbone = config, NAFShape(*config.layout, stage)
        self.coarse_refiner, self.fine_refiner = (
            _refiner(config.channels, config.refiner_width) for _ in range(2)
        )
        self.predict_noise = NoisePredictor(config.channels, config.diffusion_width)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        padded = pad_to_multiple(x, 2 ** len(self.config.encoder_blocks), "reflect")
        rough = x + self.backbone(padded)[:, : x.shape[1], : x.shape[2]]
        rough, x = (pad_to_multiple(image, REFINER_MULTIPLE, "reflect") for image in (rough, x))
        coarse = self.coarse_refiner(average_pool(jnp.concatenate([rough, x], -1)))
        return self.fine_refiner(jnp.concatenate([rough + resize(coarse, *x.shape[1:3]), x], -1))

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {
            "diffusion_module.beta_schedule": DIFFUSION_BETAS,
            "diffusion_module.sqrt_beta": np.sqrt(DIFFUSION_BETAS),
            "diffusion_module.sqrt_one_minus_beta": np.sqrt(1 - DIFFUSION_BETAS),
        }
