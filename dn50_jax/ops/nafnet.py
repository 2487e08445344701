"""The two halves of NAFNet's block (Chen et al., 2022), on either side of its pooling."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.arrays import Activation, Expansion, Features, Norm, Weights
from dn50_jax.ops.convolution import convolve, convolve_into_parts, expand
from dn50_jax.ops.float32 import normalize, scaled
from dn50_jax.ops.forms import FusedOp
from dn50_jax.ops.mode import Mode

type Pooled = Float[Array, "batch 1 1 channels"]


class ChannelMixer(NamedTuple):
    """The layers after the pooling, in order."""

    projection: Weights
    beta: Array
    norm: Norm
    widening: Weights
    contraction: Weights
    gamma: Array


@FusedOp
def mix_pixels(
    mode: Mode, x: Features, expansion: Expansion, activation: Activation
) -> tuple[Features, Pooled]:
    """The gated features, and their mean over each image in float32."""
    gate, signal = expand(mode, x, expansion, parts=2)
    gated = activation(gate) * signal
    return gated, gated.mean((1, 2), jnp.float32, keepdims=True)


@FusedOp
def mix_channels(
    mode: Mode,
    x: Features,
    gated: Features,
    attention: Pooled | Features,
    mixer: ChannelMixer,
    activation: Activation,
) -> Features:
    x += scaled(convolve(mode, scaled(gated, attention), mixer.projection), mixer.beta)
    gate, signal = convolve_into_parts(mode, normalize(x, mixer.norm), mixer.widening, parts=2)
    return x + scaled(convolve(mode, activation(gate) * signal, mixer.contraction), mixer.gamma)
