"""MambaIRv2 (Guo et al., 2025): window attention, then a scan over pixels sorted by class."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.norms import LayerNorm
from dn50_jax.layers.parameters import ONES, Constant, Shape, Uniform, parameter
from dn50_jax.layers.stack import Chain
from dn50_jax.layers.swin_block import Variation
from dn50_jax.layers.window_attention import TRANSFORMER_INIT, WindowAttention
from dn50_jax.models.base import Images, Key
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.swinir import Group, SwinShape, SwinShapeConfig
from dn50_jax.ops import windows
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.float32 import scaled
from dn50_jax.ops.scan import Sequence, selective_scan


@dataclasses.dataclass(frozen=True, kw_only=True)
class MambaIRv2Config(SwinShapeConfig):
    width: int = 174
    drop_path: float = 0.0
    states: int = 16
    classes: int = 128
    prompt_rank: int = 64
    kernel: int = 5
    # With a key, `sampled` draws each pixel's class at random, as the authors do even at inference.
    routing: Literal["sampled", "likeliest"] = "sampled"

    presets = {
        "tiny": {"width": 12, "blocks": (2,), "heads": (2,), "window": 4}
        | {"states": 4, "classes": 8, "prompt_rank": 4, "kernel": 3}
    }
    padding = "symmetric"
    pools_globally = True
    usually_clipped = False

    @property
    def hidden(self) -> int:
        return int(self.width * self.expansion)

    def preferred_tile(self, training_patch: int | None) -> int | None:
        # The size that the authors test at.
        return training_patch or 192

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if not (layer := shapes.under("layers.0.residual_group.layers.0")).has("assm"):
            return None
        return cls(
            **cls.read_sizes(shapes, "layers", "win_mhsa", "convffn1.fc2"),
            states=layer.inputs("embeddingA"),
            classes=layer.outputs("assm.embeddingB"),
            prompt_rank=layer.inputs("assm.embeddingB"),
            kernel=layer["convffn1.dwconv.depthwise_conv.0.weight"][-1],
        )

    def declare(self) -> MambaIRv2:
        return MambaIRv2(self)


def _step_bias(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Initialises the bias so that the scan's step sizes are log-uniform from 0.001 to 0.1."""
    return np.log(np.expm1(10 ** rng.uniform(-3, -1, shape)))


def _log_rates(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return np.broadcast_to(np.log(np.arange(1, shape[-2] + 1))[:, None], shape)


class Scan(Layer):
    torch_names = {
        "projection": "x_proj_weight",
        "step_projection": "dt_projs_weight",
        "step_bias": "dt_projs_bias",
        "log_rates": "A_logs",
        "skip": "Ds",
    }

    def __init__(self, width: int, states: int) -> None:
        def matrix(inputs: int, outputs: int) -> nnx.Param:
            layout = {"torch_axes": (1, 0), "torch_shape": (1, outputs, inputs)}
            return parameter(
                (inputs, outputs), Uniform.for_fan_in(inputs), is_matrix=True, **layout
            )

        self.rank, self.states = math.ceil(width / 16), states
        self.projection = matrix(width, self.rank + 2 * states)
        self.step_projection = matrix(self.rank, width)
        self.step_bias = parameter((width,), _step_bias, torch_shape=(1, width))
        self.log_rates = parameter((states, width), _log_rates, torch_axes=(1, 0))
        self.skip = parameter((width,), ONES)

    @jax.named_scope("selective_scan")
    def __call__(self, tokens: Array, prompts: Array) -> Array:
        # Always in float32, because errors in the step sizes compound along the scan.
        x = tokens.astype(jnp.float32)
        projected = x @ self.projection[...]
        low_rank, writes, reads = jnp.split(projected, (self.rank, self.rank + self.states), -1)
        steps = jax.nn.softplus(low_rank @ self.step_projection[...] + self.step_bias[...])
        sequence = Sequence(*(part.swapaxes(0, 1) for part in (x, steps, writes, reads + prompts)))
        scanned = selective_scan(self.mode, sequence, rates=-jnp.exp(self.log_rates[...]))
        return (scanned.swapaxes(0, 1) + self.skip[...] * x).astype(tokens.dtype)


class AttentiveStateSpace(Layer):
    torch_names = {
        "scan": "selectiveScan",
        "in_proj": "in_proj.0",
        "position": "CPE.0",
        "class_embedding": "embeddingB.weight",
    }

    def __init__(self, config: MambaIRv2Config) -> None:
        width, hidden, classes = config.width, config.hidden, config.classes
        self.route = Chain(
            Linear(width, width // 3, init=TRANSFORMER_INIT),
            gelu,
            Linear(width // 3, classes, init=TRANSFORMER_INIT),
        )
        bound = 1 / classes
        self.class_embedding = parameter((classes, config.prompt_rank), Uniform(-bound, bound))
        self.in_proj, self.position = Conv(width, hidden, 1), Conv.depthwise(hidden)
        self.scan, self.out_norm = Scan(hidden, config.states), LayerNorm(hidden)
        self.out_proj = Linear(hidden, width, init=TRANSFORMER_INIT)

    def __call__(self, x: Features, prompt_basis: Array, key: Key) -> Features:
        batch, height, width, _ = x.shape
        logits = self.route(x).reshape(batch, height * width, -1).astype(jnp.float32)
        if key is not None:
            logits += jax.random.gumbel(key, logits.shape)
        classes, pool = logits.argmax(-1), self.class_embedding[...] @ prompt_basis
        prompts = _choose(logits, classes, pool)

        values = self.in_proj(x)
        values = (values * jax.nn.sigmoid(self.position(values))).reshape(batch, height * width, -1)
        order, images = jnp.argsort(classes, stable=True), jnp.arange(batch)[:, None]
        # The prompts stay in raster order. The published weights depend on that.
        scanned = self.out_proj(self.out_norm(self.scan(values[images, order], prompts)))
        unsorted = jnp.zeros_like(scanned).at[images, order].set(scanned, unique_indices=True)
        return unsorted.reshape(x.shape)


@jax.custom_jvp
def _choose(logits: Array, classes: Array, pool: Array) -> Array:
    """Picks each pixel's prompt from the pool, with a softmax's gradient (straight-through)."""
    return pool[classes]


@_choose.defjvp
def _choose_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    logits, classes, pool = primals
    _, soft_tangent = jax.jvp(jax.nn.softmax, (logits,), (tangents[0],))
    # This rule is traced later, outside the network's precision setting, so it sets its own.
    return pool[classes], jnp.dot(soft_tangent, pool, precision="highest") + tangents[2][classes]


class ConvFeedForward(Layer):
    torch_names = {"dwconv": "dwconv.depthwise_conv.0"}

    def __init__(self, config: MambaIRv2Config) -> None:
        self.fc1 = Linear(config.width, config.hidden, init=TRANSFORMER_INIT)
        self.dwconv = Conv.depthwise(config.hidden, config.kernel)
        self.fc2 = Linear(config.hidden, config.width, init=TRANSFORMER_INIT)

    def __call__(self, x: Features) -> Features:
        hidden = gelu(self.fc1(x))
        return self.fc2(hidden + gelu(self.dwconv(hidden)))


class Attention(WindowAttention):
    torch_names = {
        "qkv": "wqkv",
        "proj": "win_mhsa.proj",
        "table": "win_mhsa.relative_position_bias_table",
    }


class MambaLayer(Layer):
    torch_names = {"attention": "", "prompt_basis": "embeddingA.weight"}

    def __init__(self, config: MambaIRv2Config, heads: int) -> None:
        width, bound = config.width, 1 / config.prompt_rank
        self.norm1, self.norm2, self.norm3, self.norm4 = (LayerNorm(width) for _ in range(4))
        self.attention = Attention(width, heads, config.window, TRANSFORMER_INIT)
        self.assm = AttentiveStateSpace(config)
        self.convffn1, self.convffn2 = ConvFeedForward(config), ConvFeedForward(config)
        self.scale1, self.scale2 = (parameter((width,), Constant(1e-4)) for _ in range(2))
        self.prompt_basis = parameter((config.prompt_rank, config.states), Uniform(-bound, bound))

    def __call__(self, x: Features, variation: Variation, key: Key) -> Features:
        y = x + variation.drop(0, self.attention(self.norm1(x), variation.shift))
        x = y + self.convffn1(self.norm2(y)) + scaled(x, self.scale1[...])
        y = x + variation.drop(1, self.assm(self.norm3(x), self.prompt_basis[...], key))
        return y + self.convffn2(self.norm4(y)) + scaled(x, self.scale2[...])


class MambaGroup(Group):
    torch_names = {"blocks": "residual_group.layers"}

    def __call__(self, x: Features, variation: Variation, key: Key) -> Features:
        keys = None if key is None else jax.random.split(key, self.blocks.depth)
        return x + self.conv(self.blocks(x, variation=variation, key=keys))


class MambaIRv2(SwinShape):
    config: MambaIRv2Config

    def __init__(self, config: MambaIRv2Config) -> None:
        def group(depth: int, heads: int) -> Group:
            return MambaGroup(MambaLayer(config, heads), depth, config.width)

        super().__init__(config, group)

    def with_features(self, x: Images, key: Key) -> tuple[Images, Features]:
        return super().with_features(x, key if self.config.routing == "sampled" else None)

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {"relative_position_index_SA": windows.relative_index(self.config.window)}
