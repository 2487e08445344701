"""The halves of Restormer's and NAFNet's blocks, a strip at a time, and Swift's block."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops import nafnet, swift
from dn50_jax.ops.arrays import Activation, Expansion, Features, Weights
from dn50_jax.ops.convolution import convolve
from dn50_jax.ops.cpu import dense
from dn50_jax.ops.cpu.stored import keeping_products
from dn50_jax.ops.cpu.strips import over_expanded_strips
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.restormer import Temperature
from dn50_jax.ops.xla.channel_attention import Correlation, attend, correlate
from dn50_jax.ops.xla.products import aligned


def expand(mode: Mode, x: Features, expansion: Expansion, parts: int) -> list[Features]:
    return over_expanded_strips(mode, lambda _, *maps: (list(maps), None), x, expansion, parts)[0]


def transposed_attention(
    mode: Mode, x: Features, expansion: Expansion, temperature: Temperature, projection: Weights
) -> Features:
    """The queries and the keys never leave their strip."""

    def finish(
        _: Features, queries: Features, keys: Features, values: Features
    ) -> tuple[Features, Correlation]:
        return values, correlate(mode, queries, keys)

    values, correlation = over_expanded_strips(mode, finish, x, expansion, parts=3)
    return x + attend(mode, correlation, values, temperature, projection)


def gated_feed_forward(
    mode: Mode, x: Features, expansion: Expansion, contraction: Weights, activation: Activation
) -> Features:
    expansion, contraction = aligned(expansion, contraction)

    def finish(strip: Features, gate: Features, signal: Features) -> tuple[Features, None]:
        return strip + convolve(mode, activation(gate) * signal, contraction), None

    return over_expanded_strips(mode, finish, x, expansion, parts=2)[0]


def mix_pixels(
    mode: Mode, x: Features, expansion: Expansion, activation: Activation
) -> tuple[Features, nafnet.Pooled]:
    def finish(_: Features, gate: Features, signal: Features) -> tuple[Features, Array]:
        gated = activation(gate) * signal
        return gated, gated.sum((1, 2), keepdims=True)

    gated, total = over_expanded_strips(mode, finish, x, expansion, parts=2)
    return gated, total / (x.shape[1] * x.shape[2])


def mix_channels(
    mode: Mode,
    x: Features,
    gated: Features,
    attention: nafnet.Pooled | Features,
    mixer: nafnet.ChannelMixer,
    activation: Activation,
) -> Features:
    # A lone image's attention scales the projection's weights, which spares a pass over the map.
    if attention.size == attention.shape[-1]:
        kernel, bias = mixer.projection
        mixer = mixer._replace(projection=Weights(kernel * attention.swapaxes(2, 3), bias))
        attention = jnp.ones_like(attention)
    return keeping_products(
        lambda: nafnet.mix_channels.reference(mode, x, gated, attention, mixer, activation)
    )()


def gated_block(mode: Mode, x: Features, shift: swift.Shift, layers: swift.GatedLayers) -> Features:
    """Swift's pass is so short that page faults in a large scratch memory would slow it."""
    lean = functools.partial(dense.convolve, lean=not mode.training)
    return swift.gated_block.reference(mode, x, shift, layers, convolve=lean)
