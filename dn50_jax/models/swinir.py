"""SwinIR (Liang et al., 2021): groups of Swin blocks at full resolution."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.stack import Stack
from dn50_jax.layers.swin_block import SwinBlock, Variation, draw_variations, split_key
from dn50_jax.layers.window_attention import TRANSFORMER_INIT
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops import windows

RGB_MEAN = (0.4488, 0.4371, 0.4040)
FIRST_BLOCK = "layers.0.residual_group.blocks.0"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SwinShapeConfig(Config):
    """The sizes of any network of SwinIR's shape."""

    width: int = 180
    # One entry for each group.
    blocks: tuple[int, ...] = (6,) * 6
    heads: tuple[int, ...] = (6,) * 6
    window: int = 16
    expansion: float = 2.0
    # Stochastic depth: the last block's drop probability in training. It rises linearly from zero.
    drop_path: float = 0.1
    # What the centred input is multiplied by.
    image_range: float = 1.0

    @property
    def size_multiple(self) -> int:
        return self.window

    @property
    def shift(self) -> int:
        return self.window // 2

    @staticmethod
    def read_sizes(shapes: Shapes, blocks: str, attention: str, contraction: str) -> dict[str, Any]:
        groups = [
            f"layers.{index}.residual_group.{blocks}" for index in range(shapes.count("layers"))
        ]
        tables = [shapes[f"{group}.0.{attention}.relative_position_bias_table"] for group in groups]
        return {
            "channels": shapes.channels("conv_first"),
            "width": shapes.outputs("conv_first"),
            "blocks": tuple(map(shapes.count, groups)),
            "heads": tuple(heads for _, heads in tables),
            "window": (math.isqrt(tables[0][0]) + 1) // 2,
            "expansion": shapes.expansion(contraction),
        }


class Group(Layer):
    torch_names = {"blocks": "residual_group.blocks"}

    def __init__(self, block: Layer, depth: int, width: int) -> None:
        self.blocks, self.conv = Stack(block, depth), Conv(width, width, 3)

    def __call__(self, x: Features, variation: Variation, key: Key) -> Features:
        return x + self.conv(self.blocks(x, variation=variation))


class SwinShape(Network):
    """Residual groups between a first and a last convolution. `group(depth, heads)` makes one."""

    config: SwinShapeConfig
    torch_names = {"embed_norm": "patch_embed.norm"}

    def __init__(self, config: SwinShapeConfig, group: Callable[[int, int], Group]) -> None:
        self.config, width = config, config.width
        self.conv_first, self.embed_norm = Conv(config.channels, width, 3), LayerNorm(width)
        self.layers = nnx.List([group(*g) for g in zip(config.blocks, config.heads, strict=True)])
        self.norm, self.conv_after_body = LayerNorm(width), Conv(width, width, 3)
        self.conv_last = Conv(width, config.channels, 3)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return self.with_features(x, key)[0]

    def with_features(self, x: Images, key: Key) -> tuple[Images, Features]:
        """The denoised image and the last norm's output.

        The sides must be multiples of the window.
        """
        config = self.config
        # The authors centre colour images only.
        mean = jnp.array(RGB_MEAN if config.channels == 3 else 0.0)
        centered = (x - mean) * config.image_range
        shallow = self.conv_first(centered)
        deep = self.embed_norm(shallow)
        rates = np.linspace(0, config.drop_path, sum(config.blocks))
        by_group = np.split(rates, np.cumsum(config.blocks)[:-1])
        for group, drops, k in zip(
            self.layers, by_group, split_key(key, len(by_group)), strict=True
        ):
            deep = group(deep, draw_variations(config.shift, drops, x.shape[0], k, self.mode), k)
        deep = self.norm(deep)
        features = shallow + self.conv_after_body(deep)
        return self.reconstruct(centered, features) / config.image_range + mean, deep

    def reconstruct(self, centered: Images, features: Features) -> Images:
        return centered + self.conv_last(features)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SwinIRConfig(SwinShapeConfig):
    window: int = 8
    # PyTorch's class stores masks for this image size, and never shifts if that is just one window.
    training_size: int = 128

    presets = {"tiny": {"width": 16, "blocks": (2,), "heads": (2,), "window": 4}}
    usually_clipped = False

    @property
    def shift(self) -> int:
        return self.window // 2 if self.training_size > self.window else 0

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not shapes.has(f"{FIRST_BLOCK}.attn") or shapes.has(f"{FIRST_BLOCK}.conv_block"):
            return None
        sizes = cls.read_sizes(shapes, "blocks", "attn", "mlp.fc2")
        if mask := shapes.find(".attn_mask"):
            sizes["training_size"] = math.isqrt(mask[0]) * sizes["window"]
        # Only the authors' JPEG models have windows of 7, and they work on the scale of 255.
        return cls(**sizes, image_range=255.0 if sizes["window"] == 7 else 1.0)

    def declare(self) -> SwinIR:
        return SwinIR(self)


class SwinIR(SwinShape):
    config: SwinIRConfig

    def __init__(self, config: SwinIRConfig) -> None:
        def group(depth: int, heads: int) -> Group:
            block = SwinBlock(
                config.width, heads, config.window, config.expansion, TRANSFORMER_INIT
            )
            return Group(block, depth, config.width)

        super().__init__(config, group)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        config = self.config
        keys = [
            f"layers.{group}.residual_group.blocks.{block}.attn_mask"
            for group, depth in enumerate(config.blocks)
            for block in range(1, depth, 2)
        ]
        side = config.training_size - config.training_size % config.window
        return dict.fromkeys(keys, windows.stored_mask(side, config.window)) if config.shift else {}
