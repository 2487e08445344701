"""Turns pictures into unit vectors, with a published CLIP, DINOv2 or ViT."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

import cv2
import jax
import numpy as np
from pydantic import BaseModel, PositiveInt, model_validator

from dn50_jax.data.selection.preparation import Preparation
from dn50_jax.data.selection.repository import WEIGHT_FILES, find_file, read_settings, read_weights
from dn50_jax.data.selection.vit import NAMES, ViT, ViTConfig
from dn50_jax.errors import UserError
from dn50_jax.layers.base import check_heads
from dn50_jax.plain_data import from_plain
from dn50_jax.weights.state_dict import StateDict, load_state_dict, torch_shapes

BATCH = 8
# The prefix of the image encoder, in a checkpoint that also has a text tower or a classifier.
_WRAPPER = re.compile(r"^(vision_model|vit|dinov2)\.")
# A config.json may leave out whatever equals its family's default.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "clip": {"patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"},
    "dinov2": {"patch_size": 14, "layer_norm_eps": 1e-6},
    "vit": {"patch_size": 16, "layer_norm_eps": 1e-12},
}


class _Sizes(BaseModel):
    """The part of config.json that shapes the network."""

    patch_size: PositiveInt
    layer_norm_eps: float
    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    mlp_ratio: float = 4
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    hidden_act: Literal["gelu", "quick_gelu"] = "gelu"
    qkv_bias: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_heads(self.hidden_size, self.num_attention_heads)
        return self


class Encoder:
    """A published encoder, by its name on Hugging Face or its folder."""

    def __init__(self, name: str) -> None:
        config = read_settings(name, "config.json")
        family = str(config.get("model_type")).removesuffix("_vision_model")
        if family not in NAMES:
            raise UserError(f"the encoder {name} is of type {family}; use a CLIP, DINOv2 or ViT")
        sizes = from_plain(_Sizes, _DEFAULTS[family] | config.get("vision_config", config), name)
        preparation = read_settings(name, "preprocessor_config.json")
        self.prepare = from_plain(Preparation, preparation, name)

        path = find_file(name, *WEIGHT_FILES)
        state = {_WRAPPER.sub("", key): tensor for key, tensor in read_weights(path).items()}
        self.network = _load(family, sizes, self.prepare.side, state, f"{name}, read as {family}")
        # The cache key for this encoder, which changes whenever its embeddings may have.
        self.stamp = repr((path.resolve(), path.stat().st_mtime_ns, sizes, self.prepare))

    def embed(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Embeds up to `BATCH` results of `prepare`.

        They are padded, so that it compiles only once.
        """
        batch = np.stack([*prepared, *[prepared[0]] * (BATCH - len(prepared))])
        vectors = np.asarray(_apply(self.network, batch))[: len(prepared)]
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


_apply = jax.jit(ViT.__call__)


def _load(family: str, sizes: _Sizes, side: int, state: StateDict, subject: str) -> ViT:
    projection = state.get(f"{NAMES['clip']['projection']}.weight")
    by_ratio = int(sizes.hidden_size * sizes.mlp_ratio)
    config = ViTConfig(
        family=family,
        width=sizes.hidden_size,
        hidden_width=by_ratio if family == "dinov2" else sizes.intermediate_size,
        depth=sizes.num_hidden_layers,
        heads=sizes.num_attention_heads,
        patch=sizes.patch_size,
        grid=side // sizes.patch_size,
        activation=sizes.hidden_act,
        eps=sizes.layer_norm_eps,
        qkv_bias=sizes.qkv_bias,
        projected_width=None if projection is None else len(projection),
    )
    network = ViT(config)
    wanted = {key: state[key] for key in torch_shapes(network) if key in state}
    if (key := NAMES[family]["positions"]) in wanted:
        wanted[key] = _regrid(wanted[key], config.grid)
    load_state_dict(network, wanted, subject)
    return network


def _regrid(positions: np.ndarray, grid: int) -> np.ndarray:
    """Resizes position embeddings to `grid`, since DINOv2 stores them for larger pictures."""
    *batch, tokens, width = positions.shape
    rows, stored = positions.reshape(tokens, width).astype(np.float32), math.isqrt(tokens - 1)
    planes = rows[-stored * stored :].T.reshape(width, stored, stored)
    # OpenCV's bicubic kernel matches PyTorch's, and JAX's does not.
    resized = [cv2.resize(plane, (grid, grid), interpolation=cv2.INTER_CUBIC) for plane in planes]
    return np.vstack([rows[:1], np.reshape(resized, (width, -1)).T]).reshape(*batch, -1, width)
