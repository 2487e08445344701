"""Networks that tell clean images from denoised ones. Each returns logits."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.resample import max_pool, pad_to_multiple, spatial_mean
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Images
from dn50_jax.ops.activations import leaky_relu
from dn50_jax.ops.float32 import standardize

# The widths of each group of convolutions, as multiples of the first. Pooling follows each group.
VGG11_GROUPS = ((1,), (2,), (4, 4), (8, 8), (8, 8))


class Discriminator(Layer):
    model: Chain
    min_size: int

    def __call__(self, x: Images) -> Array:
        return self.model(pad_to_multiple(x, 1, "reflect", self.min_size)).astype(x.dtype)


class VGG11(Discriminator):
    """VGG11 with leaky ReLUs and no batch norm. It pools globally, so it takes any patch size."""

    min_size = 2 ** len(VGG11_GROUPS)

    def __init__(self, width: int) -> None:
        links: list[Callable[..., Any]] = []
        inputs = 3
        for group in VGG11_GROUPS:
            for multiple in group:
                links += [Conv(inputs, multiple * width, 3), leaky_relu]
                inputs = multiple * width
            links.append(max_pool)
        self.model = Chain(*links, spatial_mean, Linear(inputs, 1))


class PatchGAN(Discriminator):
    """A logit for each overlapping region (Isola et al., 2017)."""

    min_size = 16

    def __init__(self, width: int) -> None:
        first, second, third = (
            Conv(inputs, outputs, 4, stride=2)
            for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width))
        )
        normalized = (_instance_norm, leaky_relu)
        last = Conv(4 * width, 1, 4)
        self.model = Chain(first, leaky_relu, second, *normalized, third, *normalized, last)


def _instance_norm(x: Features) -> Features:
    return standardize(x, axis=(1, 2))


DISCRIMINATORS: dict[str, Callable[[int], Discriminator]] = {"vgg11": VGG11, "patchgan": PatchGAN}
