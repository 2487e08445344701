"""Random arguments for the ops that have fused kernels."""

import numpy as np

from dn50_jax.ops import nafnet, restormer, scan, swin
from dn50_jax.ops.activations import gelu, identity
from dn50_jax.ops.arrays import Expansion, Norm, Weights

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


def weights(*shape, bias=True):
    return Weights(
        draw(*shape) / np.prod(shape[:-1]).item() ** 0.5, draw(shape[-1]) if bias else None
    )


def norm(width, bias=True):
    return Norm(draw(width), draw(width) if bias else None, center=bias)


def expansion(width, wide, bias=True):
    layers = weights(1, 1, width, wide, bias=bias), weights(3, 3, 1, wide, bias=bias)
    return Expansion(norm(width, bias), *layers)


# Each of these gives an op, the arguments that get gradients, and the other arguments.


def channel_attention(shape, heads, bias=True):
    width = shape[-1]
    layers = expansion(width, 3 * width, bias), draw(heads), weights(1, 1, width, width, bias=bias)
    return restormer.transposed_attention, (draw(*shape) + 1, *layers), ()


def feed_forward(shape, hidden, bias=True):
    width = shape[-1]
    layers = expansion(width, 2 * hidden, bias), weights(1, 1, hidden, width, bias=bias)
    return restormer.gated_feed_forward, (draw(*shape) + 1, *layers), (gelu,)


def mix_pixels(shape, activation=identity):
    return nafnet.mix_pixels, (draw(*shape), expansion(shape[-1], 2 * shape[-1])), (activation,)


def mix_channels(shape, activation=identity, is_local=False):
    width = shape[-1]
    first, widening, last = (weights(1, 1, width, width * times) for times in (1, 2, 1))
    mixer = nafnet.ChannelMixer(first, draw(width), norm(width), widening, last, draw(width))
    attention = draw(*shape) if is_local else draw(shape[0], 1, 1, width)
    return nafnet.mix_channels, (*draw(2, *shape), attention, mixer), (activation,)


def attention(width, heads, window):
    bias = draw(heads, window**2, window**2)
    return swin.Attention(weights(width, 3 * width), bias, weights(width, width))


def windows(shape, heads, window, shift, penalty=-100.0, survival=None):
    arrays = draw(*shape), norm(shape[-1]), attention(shape[-1], heads, window)
    return swin.add_window_attention, arrays, (shift, window, penalty, survival)


def bare_windows(shape, heads, window):
    arrays = draw(*shape), attention(shape[-1], heads, window)
    return swin.window_attention, arrays, (window // 2, window, -100.0)


def wider_windows(count, queries, keys, width, heads):
    arrays = draw(count, queries, width), *draw(2, count, keys, width), draw(heads, queries, keys)
    return swin.attend, arrays, ()


def perceptron(shape, hidden, survival=None):
    width = shape[-1]
    arrays = draw(*shape), norm(width), weights(width, hidden), weights(hidden, width)
    return swin.add_perceptron, arrays, (gelu, survival)


def selective_scan(length, batch, channels, states, rate=1):
    inputs, steps = draw(2, length, batch, channels)
    sequence = scan.Sequence(inputs, np.abs(steps), *draw(2, length, batch, states))
    return scan.selective_scan, (sequence, -rate * np.abs(draw(states, channels))), ()
