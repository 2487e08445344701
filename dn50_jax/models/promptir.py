"""PromptIR (Potlapalli et al., 2023): a Restormer whose decoder is given learned prompts."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.parameters import Uniform, parameter
from dn50_jax.layers.resample import resize
from dn50_jax.layers.restormer_block import Upsample
from dn50_jax.models.base import CHALLENGE_SIGMA
from dn50_jax.models.restormer import Restormer, RestormerShapeConfig
from dn50_jax.models.shapes import Shapes

LEVELS = (1, 2, 3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptShapeConfig(RestormerShapeConfig):
    """The sizes of any network of PromptIR's shape."""

    norm_bias: bool = True
    # The prompts' sizes at levels 1 to 3.
    prompt_widths: tuple[int, int, int] = (64, 128, 320)
    prompt_sides: tuple[int, int, int] = (64, 32, 16)
    prompt_components: int = 5

    presets = {
        "tiny": {
            **RestormerShapeConfig.presets["tiny"],
            "prompt_widths": (8, 8, 16),
            "prompt_sides": (8, 4, 2),
        }
    }

    @staticmethod
    def read_sizes(shapes: Shapes) -> dict[str, Any]:
        _, components, widths, sides, _ = zip(
            *(shapes[f"prompt{level}.prompt_param"] for level in LEVELS), strict=True
        )
        prompts = {
            "prompt_widths": widths,
            "prompt_sides": sides,
            "prompt_components": components[0],
        }
        return RestormerShapeConfig.read_sizes(shapes) | prompts

    def prompt(self, level: int, inputs: int) -> Prompt:
        sizes = self.prompt_widths[level - 1], self.prompt_sides[level - 1], self.prompt_components
        return self.make_prompt(inputs, *sizes)

    def make_prompt(self, inputs: int, width: int, side: int, components: int) -> Prompt:
        raise NotImplementedError

    def declare(self) -> PromptShape:
        return PromptShape(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptIRConfig(PromptShapeConfig):
    reads_features: ClassVar[bool] = True

    @classmethod
    def from_shapes(cls, shapes: Shapes) -> Self | None:
        return cls(**cls.read_sizes(shapes)) if shapes.has("prompt1") else None

    def make_prompt(self, inputs: int, width: int, side: int, components: int) -> Prompt:
        return Prompt(inputs, width, side, components, reads_features=self.reads_features)

    def declare(self) -> PromptShape:
        return PromptIR(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PromptIRDn50Config(PromptIRConfig):
    """The prompts are chosen by the constant σ = 50, and not by the features."""

    reads_features = False
    is_recognized_unaided = False


class Prompt(Layer):
    torch_names = {"components": "prompt_param"}

    def __init__(
        self, inputs: int, width: int, side: int, components: int, *, reads_features: bool = True
    ) -> None:
        self.components = parameter(
            (components, side, side, width),
            Uniform(0, 1),
            torch_axes=(0, 3, 1, 2),
            torch_shape=(1, components, width, side, side),
        )
        self.linear_layer, self.conv3x3 = (
            Linear(inputs, components),
            Conv(width, width, 3, bias=False),
        )
        self.reads_features = reads_features

    def __call__(self, z: Features) -> Features:
        summary = z.mean((1, 2))
        if not self.reads_features:
            summary = jnp.full_like(summary, CHALLENGE_SIGMA / 255)
        shares = jax.nn.softmax(self.linear_layer(summary).astype(jnp.float32))
        mixture = jnp.einsum("bn,nhwc->bhwc", shares, self.components[...])
        return self.conv3x3(self.refine(resize(mixture.astype(z.dtype), *z.shape[1:3])))

    def refine(self, prompt: Features) -> Features:
        return prompt


class PromptStage(Layer):
    """Appends a prompt, mixes it in with one block, and narrows the result."""

    def __init__(self, config: PromptShapeConfig, level: int) -> None:
        inputs = config.width << level
        joined = inputs + config.prompt_widths[level - 1]
        self.prompt = config.prompt(level, inputs)
        # At every level, this block has the third level's number of heads.
        self.noise_level = config.block(joined, 2)
        outputs = min(inputs, 4 * config.width)
        self.reduce_noise_level = Conv(joined, outputs, 1, bias=config.conv_bias)
        self.level = level

    def torch_name(self, attribute: str) -> str:
        return f"{attribute}{self.level}"

    def __call__(self, z: Features) -> Features:
        return self.reduce_noise_level(self.noise_level(jnp.concatenate([z, self.prompt(z)], -1)))


class PromptShape(Restormer):
    torch_names = {**Restormer.torch_names, **{f"prompting{level}": "" for level in LEVELS}}

    def __init__(self, config: PromptShapeConfig) -> None:
        super().__init__(config)
        self.prompting1, self.prompting2, self.prompting3 = (PromptStage(config, n) for n in LEVELS)
        self.up4_3 = Upsample(4 * config.width)
        self.reduce_chan_level3 = Conv(6 * config.width, 4 * config.width, 1, bias=config.conv_bias)

    def before_rising(self, z: Features, to_level: int) -> Features:
        return (self.prompting1, self.prompting2, self.prompting3)[to_level - 1](z)


class PromptIR(PromptShape):
    def __init__(self, config: PromptIRConfig) -> None:
        super().__init__(config)
        # The authors' class never calls these six layers, but its checkpoints hold them.
        for level, prompt_width in zip(LEVELS, config.prompt_widths, strict=True):
            reduced = prompt_width * 4 // 5 if level == 3 else prompt_width
            width, bias = config.width << (level - 1), config.conv_bias
            setattr(self, f"chnl_reduce{level}", Conv(prompt_width, reduced, 1, bias=bias))
            setattr(
                self, f"reduce_noise_channel_{level}", Conv(width + reduced, width, 1, bias=bias)
            )
