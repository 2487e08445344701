"""The vision transformer (Dosovitskiy et al., 2021), in the forms that CLIP and DINOv2 give it."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, ZEROS, parameter
from dn50_jax.layers.stack import Stack
from dn50_jax.ops.activations import gelu

type Tokens = Float[Array, "batch tokens width"]

ACTIVATIONS = {"gelu": gelu, "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x)}

_VIT_NAMES = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "blocks": "encoder.layer",
    "norm1": "layernorm_before",
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "mix": "attention.output.dense",
    "norm2": "layernorm_after",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "last_norm": "layernorm",
}
# What each family's checkpoints call the attributes below.
NAMES: Mapping[str, Mapping[str, str]] = {
    "vit": _VIT_NAMES,
    "dinov2": _VIT_NAMES
    | {
        "norm1": "norm1",
        "gain1": "layer_scale1.lambda1",
        "norm2": "norm2",
        "widen": "mlp.fc1",
        "narrow": "mlp.fc2",
        "gain2": "layer_scale2.lambda1",
    },
    "clip": {
        "patches": "embeddings.patch_embedding",
        "class_token": "embeddings.class_embedding",
        "positions": "embeddings.position_embedding.weight",
        "first_norm": "pre_layrnorm",  # Spelt so in the files.
        "blocks": "encoder.layers",
        "norm1": "layer_norm1",
        "query": "self_attn.q_proj",
        "key": "self_attn.k_proj",
        "value": "self_attn.v_proj",
        "mix": "self_attn.out_proj",
        "norm2": "layer_norm2",
        "widen": "mlp.fc1",
        "narrow": "mlp.fc2",
        "last_norm": "post_layernorm",
        "projection": "visual_projection",
    },
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViTConfig:
    family: str
    width: int
    hidden_width: int
    depth: int
    heads: int
    patch: int
    # The number of patches along each side of the input.
    grid: int
    activation: str
    eps: float
    qkv_bias: bool
    projected_width: int | None


class _Part(Layer):
    config: ViTConfig

    def torch_name(self, attribute: str) -> str:
        return NAMES[self.config.family].get(attribute, attribute)


class Block(_Part):
    def __init__(self, config: ViTConfig) -> None:
        self.config, width = config, config.width
        self.norm1, self.norm2 = (LayerNorm(width, eps=config.eps) for _ in range(2))
        self.query, self.key, self.value = (
            Linear(width, width, bias=config.qkv_bias) for _ in range(3)
        )
        self.mix = Linear(width, width)
        self.widen = Linear(width, config.hidden_width)
        self.narrow = Linear(config.hidden_width, width)
        self.gain1, self.gain2 = (
            parameter((width,), ONES) if config.family == "dinov2" else None for _ in range(2)
        )

    def __call__(self, x: Tokens) -> Tokens:
        attended = self.attend(self.norm1(x))
        x += attended if self.gain1 is None else attended * self.gain1[...]
        fed = self.narrow(ACTIVATIONS[self.config.activation](self.widen(self.norm2(x))))
        return x + (fed if self.gain2 is None else fed * self.gain2[...])

    def attend(self, x: Tokens) -> Tokens:
        query, key, value = (
            project(x).reshape(*x.shape[:2], self.config.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        logits = self.mode.einsum("bqhc,bkhc->bhqk", query, key) / math.sqrt(key.shape[-1])
        heads = self.mode.einsum("bhqk,bkhc->bqhc", jax.nn.softmax(logits), value)
        return self.mix(heads.reshape(x.shape))


class ViT(_Part):
    def __init__(self, config: ViTConfig) -> None:
        self.config, width, patch = config, config.width, config.patch
        is_clip, tokens = config.family == "clip", 1 + config.grid**2
        self.patches = Conv(3, width, patch, stride=patch, padding=0, bias=not is_clip)
        self.class_token = parameter((width,) if is_clip else (1, 1, width), ZEROS)
        self.positions = parameter((tokens, width) if is_clip else (1, tokens, width), ZEROS)
        self.first_norm = LayerNorm(width, eps=config.eps) if is_clip else None
        self.blocks = Stack(Block(config), config.depth)
        self.last_norm = LayerNorm(width, eps=config.eps)
        self.projection = (
            Linear(width, config.projected_width, bias=False) if config.projected_width else None
        )

    def __call__(self, pixels: Features) -> Float[Array, "batch embedding"]:
        batch, width = len(pixels), self.config.width
        class_token = jnp.broadcast_to(self.class_token[...], (batch, 1, width))
        x = jnp.concatenate([class_token, self.patches(pixels).reshape(batch, -1, width)], 1)
        x += self.positions[...]
        x = self.blocks(x if self.first_norm is None else self.first_norm(x))
        summary = self.last_norm(x[:, 0])
        return summary if self.projection is None else self.projection(summary)
