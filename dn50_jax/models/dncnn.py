"""DnCNN (Zhang et al., 2017): plain convolutions that predict the noise."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Self

import jax
import numpy as np
from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.parameters import ONES, ZEROS, parameter
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Config, Images, Key, Levels, Network
from dn50_jax.models.shapes import Shapes
from dn50_jax.ops.float32 import in_float32

# The authors' value, ten times PyTorch's default.
BATCH_NORM_EPS = 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class DnCNNConfig(Config):
    width: int = 64
    layers: int = 20
    # The published checkpoints have their batch norms merged into the convolutions.
    batch_norm: bool = False

    presets = {"tiny": {"width": 16, "layers": 4}}
    usually_clipped = False

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        if (kernel := shapes.get("model.0.weight", ())[1:]) not in ((1, 3, 3), (3, 3, 3)):
            return None
        return cls(
            channels=kernel[0],
            width=shapes.outputs("model.0"),
            layers=sum(len(shape) == 4 for shape in shapes.under("model").values()),
            batch_norm="model.3.running_var" in shapes,
        )

    def declare(self) -> DnCNN:
        return DnCNN(self)


class FrozenBatchNorm(Layer):
    """Batch norm with its stored statistics, in training too. Only its scale and bias learn."""

    def __init__(self, width: int) -> None:
        self.weight, self.bias = parameter((width,), ONES), parameter((width,), ZEROS)
        self.running_mean, self.running_var = parameter((width,), ZEROS), parameter((width,), ONES)

    def __call__(self, x: Features) -> Features:
        mean, variance = jax.lax.stop_gradient((self.running_mean[...], self.running_var[...]))
        scale = self.weight[...] * jax.lax.rsqrt(variance + BATCH_NORM_EPS)
        return _normalize(x, mean, scale, self.bias[...])

    def torch_buffers(self) -> Mapping[str, np.ndarray]:
        return {"num_batches_tracked": np.zeros((), np.int64)}


@in_float32
def _normalize(x: Features, mean: Array, scale: Array, bias: Array) -> Features:
    return (x - mean) * scale + bias


class DnCNN(Network):
    def __init__(self, config: DnCNNConfig) -> None:
        if config.layers < 2:
            raise ValueError("it needs a first and a last layer")
        width, channels = config.width, config.channels
        links: list[Callable[..., Features]] = [Conv(channels, width, 3), jax.nn.relu]
        for _ in range(config.layers - 2):
            norm = [FrozenBatchNorm(width)] if config.batch_norm else []
            links += [Conv(width, width, 3), *norm, jax.nn.relu]
        self.config, self.model = config, Chain(*links, Conv(width, channels, 3))

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        return x - self.model(x)
