"""The selective scan with few sequential steps: all chunks of the sequence advance together.

A first pass finds the state at each chunk's end, had it begun at zero. A parallel scan over the
chunks then gives their true starting states, and a second pass gives the outputs.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.mode import Mode
from dn50_jax.ops.scan import Outputs, Rates, Sequence, State, advance

# A pass takes TRIPS trips of a loop, each over UNROLLED tokens of every chunk. The backward pass
# keeps the states of each trip, and computes those in between again.
TRIPS, UNROLLED = 16, 8

ByChunk = Float[Array, "chunks batch states channels"]


def selective_scan(mode: Mode, sequence: Sequence, rates: Rates) -> Outputs:
    length, batch, _ = sequence.inputs.shape
    trips = min(TRIPS, -(-length // UNROLLED))

    def by_place(x: Array) -> Array:
        """The chunks join the batch. The padding has steps of zero, which change no state."""
        padded = jnp.pad(x, ((0, -length % (trips * UNROLLED)), (0, 0), (0, 0)))
        chunks = padded.reshape(-1, trips, UNROLLED, *x.shape[1:])
        return jax.lax.collapse(jnp.moveaxis(chunks, 0, 2), 2, 4)

    chunks = jax.tree.map(by_place, sequence)
    decays = jnp.exp(chunks.steps.sum((0, 1))[:, None] * rates)
    ends, _ = _one_pass(rates, jnp.zeros_like(decays), chunks)
    starts = chunk_starts(*(x.reshape(-1, batch, *rates.shape) for x in (decays, ends)))
    _, outputs = _one_pass(rates, starts.reshape(decays.shape), chunks)
    in_order = jnp.moveaxis(outputs.reshape(trips, UNROLLED, -1, batch, rates.shape[1]), 2, 0)
    return jax.lax.collapse(in_order, 0, 3)[:length]


def chunk_starts(decays: ByChunk, ends: ByChunk) -> ByChunk:
    """A chunk multiplies the state by its decay and adds its end. The first starts at zero."""
    _, states = jax.lax.associative_scan(
        lambda first, second: (first[0] * second[0], first[1] * second[0] + second[1]),
        (decays, ends),
    )
    return jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]])


def _one_pass(rates: Rates, state: State, chunks: Sequence) -> tuple[State, Array]:
    trip = functools.partial(jax.lax.scan, functools.partial(advance, rates), unroll=True)
    return jax.lax.scan(jax.checkpoint(trip, prevent_cse=False), state, chunks)
