"""The selective scan with few sequential steps: all chunks of the sequence advance together.

A first pass finds the state at each chunk's end, had it begun at zero. A parallel scan over the
chunks then gives their true starting states, and a second pass gives the outputs.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.mode import Mode
from dn50_jax.ops.scan import Outputs, Rates, Sequence, State, advance, empty_state

# A pass takes TRIPS trips of a loop, each over UNROLLED tokens of every chunk. The backward pass
# keeps the states of each trip, and computes those in between again.
TRIPS, UNROLLED = 16, 8
# For derivatives the sequence is also cut into this many segments, which run one after another.
# Only one segment's states are then in memory.
SEGMENTS = 8

type ByChunk = Float[Array, "chunks batch states channels"]


def selective_scan(mode: Mode, sequence: Sequence, rates: Rates) -> Outputs:
    return _scan(sequence, rates)


@jax.custom_jvp
def _scan(sequence: Sequence, rates: Rates) -> Outputs:
    return _scan_in_chunks(rates, empty_state(sequence, rates), sequence)[1]


@_scan.defjvp
def _scan_derivative(primals: tuple, tangents: tuple) -> tuple[Outputs, Outputs]:
    size = max(TRIPS * UNROLLED, -(-len(primals[0].inputs) // SEGMENTS))
    return jax.jvp(functools.partial(scan_in_segments, _scan_in_chunks, size), primals, tangents)


def scan_in_segments(
    scan_one: Callable[[Rates, State, Sequence], tuple[State, Outputs]],
    longest: int,
    sequence: Sequence,
    rates: Rates,
) -> Outputs:
    """The backward pass keeps one state for each segment, and computes the others again."""
    length = len(sequence.inputs)
    size = math.ceil(length / math.ceil(length / longest))
    step = jax.checkpoint(functools.partial(scan_one, rates), prevent_cse=False)
    _, outputs = jax.lax.scan(step, empty_state(sequence, rates), _cut(sequence, size))
    return jax.lax.collapse(outputs, 0, 2)[:length]


def _cut(sequence: Sequence, *lengths: int) -> Sequence:
    """Into pieces of this shape. The padding has steps of zero, which change no state."""
    padding = (0, -len(sequence.inputs) % math.prod(lengths)), (0, 0), (0, 0)
    return Sequence(*(jnp.pad(x, padding).reshape(-1, *lengths, *x.shape[1:]) for x in sequence))


def _scan_in_chunks(rates: Rates, state: State, sequence: Sequence) -> tuple[State, Outputs]:
    length, batch, channels = sequence.inputs.shape
    trips = min(TRIPS, -(-length // UNROLLED))
    # The chunks join the batch.
    chunks = jax.tree.map(
        lambda x: jax.lax.collapse(jnp.moveaxis(x, 0, 2), 2, 4), _cut(sequence, trips, UNROLLED)
    )
    decays = jnp.exp(chunks.steps.sum((0, 1))[:, None] * rates)
    ends, _ = _one_pass(rates, jnp.zeros_like(decays).at[:batch].set(state), chunks)
    starts = chunk_starts(*(x.reshape(-1, *state.shape) for x in (decays, ends))).at[0].set(state)
    ends, outputs = _one_pass(rates, starts.reshape(decays.shape), chunks)
    in_order = jnp.moveaxis(outputs.reshape(trips, UNROLLED, -1, batch, channels), 2, 0)
    return ends[-batch:], jax.lax.collapse(in_order, 0, 3)[:length]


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
