"""What every network has in common: a frozen config, and one way to be called."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from pydantic import AfterValidator

from dn50_jax.layers.base import Layer
from dn50_jax.layers.parameters import initialize
from dn50_jax.layers.remat import choose_blocks, recomputing_the_rest
from dn50_jax.layers.resample import pad_to_multiple
from dn50_jax.models.shapes import Shapes, grey_or_rgb

type Images = Float[Array, "batch height width channels"]
# Each image's σ, divided by 255 to match the images' range of 0 to 1.
type Levels = Float[Array, "batch"]

type Key = Array | None

CHALLENGE_SIGMA = 50.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A network's sizes. The defaults are the published ones."""

    __pydantic_config__ = {"extra": "forbid"}

    # 3 for RGB, or 1 for a network that sees one grey plane at a time.
    channels: Annotated[int, AfterValidator(grey_or_rgb)] = 3

    # Named changes to the fields. Every network has `tiny`, for demos and tests.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"tiny": {}}
    # Whether most PyTorch checkpoints of this network were trained on clipped noise.
    usually_clipped: ClassVar[bool] = True
    # Whether a checkpoint's keys identify it. False for a variant with another network's keys.
    is_recognized_unaided: ClassVar[bool] = True
    # Whether the network takes σ as an input.
    takes_sigma: ClassVar[bool] = False
    # Whether it pools over the whole input, and so works best at its training patch size.
    pools_globally: ClassVar[bool] = False

    def __post_init__(self) -> None:
        # The networks inside a composite one take the same number of channels as it does.
        for name, part in vars(self).items():
            if isinstance(part, Config):
                object.__setattr__(self, name, dataclasses.replace(part, channels=self.channels))

    @property
    def size_multiple(self) -> int:
        return 1

    @property
    def min_size(self) -> int:
        return self.size_multiple

    @property
    def padding(self) -> str:
        """The `np.pad` mode that extends an image to a size that the network takes."""
        return "reflect"

    def preferred_tile(self, training_patch: int | None) -> int | None:
        return training_patch if self.pools_globally else None

    def sigma_for(self, picture: np.ndarray, sigma: float) -> float:
        """The σ to call the network with, for a picture whose noise has `sigma`."""
        return sigma

    def preset(self, name: str) -> Self:
        return dataclasses.replace(self, **self.presets[name])

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        """The config of a PyTorch state dict, or None if it belongs to another network."""
        return None

    def declare(self) -> Network:
        """The network, with shapes in place of its parameters."""
        raise NotImplementedError

    def build(self, seed: int = 0) -> Network:
        """The network, freshly initialised."""
        network = self.declare()
        initialize(network, seed)
        return network


class Network(Layer):
    """Maps noisy images to clean ones. Subclasses implement `forward`."""

    config: Config

    def __call__(
        self, x: Images, sigma: ArrayLike | None = None, key: Array | None = None
    ) -> Images:
        """Denoises NHWC floats in [0, 1], of any size.

        `sigma` is on the scale of 0 to 255: one number, or one per image. It defaults to 50.
        `key` drives any randomness. Without one, the result is deterministic.
        A one-channel network takes grey images, or RGB ones, whose channels it denoises separately.
        """
        config = self.config
        taken = (1, 3) if config.channels == 1 else (3,)
        if x.ndim != 4 or x.shape[-1] not in taken or not jnp.issubdtype(x.dtype, jnp.floating):
            expected = " or ".join(f"(N, H, W, {channels})" for channels in taken)
            raise ValueError(f"expected floats of shape {expected}, got {x.dtype}{x.shape}")
        batch, height, width, _ = x.shape
        padded = pad_to_multiple(
            jnp.asarray(x, jnp.float32), config.size_multiple, config.padding, config.min_size
        )
        levels = jnp.asarray(CHALLENGE_SIGMA if sigma is None else sigma, jnp.float32) / 255
        levels = jnp.broadcast_to(levels, (batch,))
        clean = self.run(lambda x, levels: self.forward(x, levels, key), padded, levels)
        return clean[:, :height, :width].astype(x.dtype)

    def run(self, function: Callable[..., Any], x: Images, *per_image: Array) -> Any:
        """Calls `function(x, *per_image)`, which runs this network or a part of it.

        Float32 matrix products use full precision, even in Flax's own layers, and the results are
        float32. For a one-channel network, each channel of x becomes an image of its own.
        """
        if self.config.channels == 1 and x.shape[-1] > 1:
            batch, height, width, channels = x.shape
            planes = jnp.moveaxis(x, -1, 1).reshape(-1, height, width, 1)
            results = self.run(function, planes, *(jnp.repeat(v, channels) for v in per_image))
            return jax.tree.map(
                lambda y: jnp.moveaxis(y.reshape(batch, channels, *y.shape[1:3]), 1, -1), results
            )
        with jax.default_matmul_precision("highest"):
            results = recomputing_the_rest(self, function)(x, *per_image)
        return jax.tree.map(lambda y: y.astype(jnp.float32), results)

    def forward(self, x: Images, levels: Levels, key: Key) -> Images:
        """The network itself, on float32 images that are already padded to a size that it takes."""
        raise NotImplementedError

    def stages(self, x: Images, sigma: ArrayLike | None, key: Key) -> tuple[Images, ...]:
        """Any intermediate images, and then the result."""
        return (self(x, sigma, key),)

    def one_pass(self, x: Images) -> Images:
        """One evaluation of the network, for counting its cost. A sampler makes many of them."""
        return self(x)

    def set_mode(self, **changes: Any) -> Self:
        choose_blocks(super().set_mode(**changes))
        return self
