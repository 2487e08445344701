"""Mamba's selective scan, in chunks: the states of all pixels never exist at once."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.layers.base import Mode

Sequence = Float[Array, "batch length channels"]
Coefficients = Float[Array, "batch length states"]
# The backward pass keeps one state per chunk, and recomputes the rest a chunk at a time.
CHUNK = 256


@jax.named_scope("selective_scan")
def selective_scan(
    inputs: Sequence,
    steps: Sequence,
    rates: Float[Array, "states channels"],
    writes: Coefficients,
    reads: Coefficients,
    mode: Mode,
) -> Sequence:
    """From h = 0: h ← exp(step·rate)·h + step·write·input, and the output is Σ read·h."""
    batch, length, channels = inputs.shape
    size = math.ceil(length / math.ceil(length / CHUNK))

    def chunked(x: Array) -> Array:
        padded = jnp.pad(x.swapaxes(0, 1), ((0, -length % size), (0, 0), (0, 0)))
        return padded.reshape(-1, size, batch, x.shape[-1])

    def coefficients(step: Array, value: Array, write: Array) -> tuple[Array, Array]:
        return jnp.exp(step[..., None, :] * rates), (step * value)[..., None, :] * write[..., None]

    def advance(state: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        decay, drive = coefficients(*row[:3])
        state = decay * state + drive
        # As a product, since a sum would be a library call for every pixel.
        return state, jnp.einsum("bsc,bs->bc", state, row[3])

    def in_order(state: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        return jax.lax.scan(advance, state, chunk)

    def in_parallel(state: Array, chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        decays, drives = jax.lax.associative_scan(
            lambda first, second: (first[0] * second[0], first[1] * second[0] + second[1]),
            coefficients(*chunk[:3]),
        )
        states = decays * state + drives
        return states[-1], (states * chunk[3][..., None]).sum(-2)

    run_chunk = jax.checkpoint(in_order if mode.on_cpu else in_parallel, prevent_cse=False)
    start = jnp.zeros((batch, len(rates), channels))
    _, outputs = jax.lax.scan(run_chunk, start, tuple(map(chunked, (steps, inputs, writes, reads))))
    return outputs.reshape(-1, batch, channels)[:length].swapaxes(0, 1)
