"""The selective scan, with all chunks of the sequence at once and each state in a register.

As in XLA's form, one pass finds what each chunk adds to the state, `chunk_starts` carries that
across the chunks, and a second pass gives the outputs. The backward pass does the same in reverse.
"""

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jaxtyping import Array
from triton.language import constexpr, tensor

from dn50_jax.ops.gpu.launch import Shared, launch
from dn50_jax.ops.gpu.tiles import image, load_row, load_tile, split_program, store_tile
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.scan import Outputs, Rates, Sequence
from dn50_jax.ops.xla.selective_scan import chunk_starts

CHUNK = 128
# A program is one warp, with a channel for each thread.
BLOCK = 32
MAX_STATES = 32


@triton.jit
def find_chunk(
    rates: tensor, length: tensor, CHANNELS: constexpr, STATES: constexpr, ALL_STATES: constexpr,
    CHUNK: constexpr, BLOCK: constexpr,
) -> tuple:  # fmt: skip
    """A program's tokens, channels, states and rates, and its rows among all chunks' states."""
    chunk, block = split_program((CHANNELS + BLOCK - 1) // BLOCK)
    first, count = image() * length + chunk * CHUNK, tl.minimum(CHUNK, length - chunk * CHUNK)
    channels, states = block * BLOCK + tl.arange(0, BLOCK), tl.arange(0, ALL_STATES)
    rate = load_tile(rates, states, states < STATES, channels, CHANNELS)
    rows = (image() * tl.cdiv(length, CHUNK) + chunk) * STATES + states
    return first, count, channels, states, rate, rows


@triton.jit
def load_column(matrix: tensor, token: tensor, states: tensor, STATES: constexpr) -> tensor:
    return tl.load(matrix + token * STATES + states[:, None], (states < STATES)[:, None], 0.0)


@triton.jit
def summarize_kernel(
    inputs: tensor, steps: tensor, writes: tensor, rates: tensor, length: tensor, decays: tensor,
    ends: tensor, CHANNELS: constexpr, STATES: constexpr, ALL_STATES: constexpr, CHUNK: constexpr,
    BLOCK: constexpr, IS_BACKWARD: constexpr,
) -> None:  # fmt: skip
    """Backward, `inputs` are the outputs' cotangents and `writes` are the reads."""
    first, count, channels, states, rate, rows = find_chunk(
        rates, length, CHANNELS, STATES, ALL_STATES, CHUNK, BLOCK
    )
    state, elapsed = tl.zeros((ALL_STATES, BLOCK), tl.float32), tl.zeros((1, BLOCK), tl.float32)
    for index in range(count):
        token = first + (count - 1 - index if IS_BACKWARD else index)
        step = load_row(steps, token, channels, CHANNELS)
        write = load_column(writes, token, states, STATES)
        drive = write * load_row(inputs, token, channels, CHANNELS)
        decay, elapsed = tl.exp(step * rate), elapsed + step
        state = decay * (state + drive) if IS_BACKWARD else decay * state + step * drive
    store_tile(decays, rows, states < STATES, channels, CHANNELS, tl.exp(elapsed * rate))
    store_tile(ends, rows, states < STATES, channels, CHANNELS, state)


@triton.jit
def scan_kernel(
    inputs: tensor, steps: tensor, writes: tensor, reads: tensor, starts: tensor, rates: tensor,
    length: tensor, outputs: tensor, CHANNELS: constexpr, STATES: constexpr, ALL_STATES: constexpr,
    CHUNK: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    first, count, channels, states, rate, rows = find_chunk(
        rates, length, CHANNELS, STATES, ALL_STATES, CHUNK, BLOCK
    )
    state = load_tile(starts, rows, states < STATES, channels, CHANNELS)
    for index in range(count):
        token = first + index
        step = load_row(steps, token, channels, CHANNELS)
        amount = step * load_row(inputs, token, channels, CHANNELS)
        state = tl.exp(step * rate) * state + amount * load_column(writes, token, states, STATES)
        output = tl.sum(state * load_column(reads, token, states, STATES), 0)
        tl.store(outputs + token * CHANNELS + channels, output, channels < CHANNELS)


@triton.jit
def scan_gradient_kernel(
    inputs: tensor, steps: tensor, writes: tensor, reads: tensor, cotangent: tensor,
    starts: tensor, d_ends: tensor, rates: tensor, length: tensor, d_inputs: tensor,
    d_steps: tensor, d_writes: tensor, d_reads: tensor, d_rates: tensor, CHANNELS: constexpr,
    STATES: constexpr, ALL_STATES: constexpr, CHUNK: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """No state is stored, though the states run forward and their gradients run backward.

    A token's log decay scales all that was written before it and is read from it onwards. So its
    gradient is a running sum, from the chunk's end, of what each token reads less what it writes.
    """
    BLOCKS: constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    first, count, channels, states, rate, rows = find_chunk(
        rates, length, CHANNELS, STATES, ALL_STATES, CHUNK, BLOCK
    )
    has_state, has_channel, block = states < STATES, channels < CHANNELS, tl.program_id(0) % BLOCKS
    state = load_tile(starts, rows, has_state, channels, CHANNELS)
    d_rate, elapsed = tl.zeros((ALL_STATES, BLOCK), tl.float32), tl.zeros((1, BLOCK), tl.float32)
    for index in range(count):
        token = first + index
        step = load_row(steps, token, channels, CHANNELS)
        amount = step * load_row(inputs, token, channels, CHANNELS)
        state = tl.exp(step * rate) * state + amount * load_column(writes, token, states, STATES)
        d_read = state * load_row(cotangent, token, channels, CHANNELS)
        tl.store(d_reads + (token * BLOCKS + block) * STATES + states, tl.sum(d_read, 1), has_state)
        taken, elapsed = d_read * load_column(reads, token, states, STATES), elapsed + step
        d_rate += elapsed * taken
        # The second loop reads this back, and replaces it with the gradient.
        tl.store(d_steps + token * CHANNELS + channels, tl.sum(rate * taken, 0), has_channel)
    tl.debug_barrier()

    d_state = load_tile(d_ends, rows, has_state, channels, CHANNELS)
    d_rate += elapsed * d_state * state
    by_decay = tl.sum(rate * d_state * state, 0)
    for index in range(count):
        token = first + count - 1 - index
        places = token * CHANNELS + channels
        step, x = (
            load_row(steps, token, channels, CHANNELS),
            load_row(inputs, token, channels, CHANNELS),
        )
        read = load_column(reads, token, states, STATES)
        d_state += read * load_row(cotangent, token, channels, CHANNELS)
        d_write = tl.sum(d_state * (step * x), 1)
        tl.store(d_writes + (token * BLOCKS + block) * STATES + states, d_write, has_state)
        d_amount = d_state * load_column(writes, token, states, STATES)
        given = d_amount * (step * x)
        by_decay += tl.load(d_steps + places, has_channel, 0.0) - tl.sum(rate * given, 0)
        d_rate, elapsed = d_rate - elapsed * given, elapsed - step
        tl.debug_barrier()
        tl.store(d_steps + places, by_decay + tl.sum(d_amount * x, 0), has_channel)
        tl.store(d_inputs + places, tl.sum(d_amount * step, 0), has_channel)
        d_state *= tl.exp(step * rate)
    store_tile(d_rates, rows, has_state, channels, CHANNELS, d_rate)


def selective_scan(mode: Mode, sequence: Sequence, rates: Rates) -> Outputs | None:
    if len(rates) > MAX_STATES:
        return None
    return _scan(Sequence(*(part.swapaxes(0, 1) for part in sequence)), rates).swapaxes(0, 1)


def _launch(kernel: object, arrays: tuple, rates: Rates, shapes: list, **constants: bool) -> list:
    (_, length, channels), states = arrays[0].shape, len(rates)
    return launch(
        kernel,
        (*arrays, Shared(rates)),
        (length,),
        [(shape, jnp.float32) for shape in shapes],
        triton.cdiv(length, CHUNK) * triton.cdiv(channels, BLOCK),
        CHANNELS=channels,
        STATES=states,
        ALL_STATES=triton.next_power_of_2(states),
        CHUNK=CHUNK,
        BLOCK=BLOCK,
        num_warps=1,
        **constants,
    )


def _states_between_chunks(arrays: tuple, rates: Rates, *, is_backward: bool) -> Array:
    shape = triton.cdiv(arrays[0].shape[1], CHUNK), *rates.shape
    summaries = _launch(summarize_kernel, arrays, rates, [shape] * 2, IS_BACKWARD=is_backward)
    order = slice(None, None, -1 if is_backward else 1)
    return chunk_starts(*(part.swapaxes(0, 1)[order] for part in summaries))[order].swapaxes(0, 1)


@jax.custom_vjp
def _scan(sequence: Sequence, rates: Rates) -> Array:
    """Here the batch is the first axis."""
    return _forward(sequence, rates)[0]


def _forward(sequence: Sequence, rates: Rates) -> tuple:
    starts = _states_between_chunks(sequence[:3], rates, is_backward=False)
    (outputs,) = _launch(scan_kernel, (*sequence, starts), rates, [sequence.inputs.shape[1:]])
    return outputs, (sequence, starts, rates)


def _backward(saved: tuple, cotangent: Array) -> tuple:
    (sequence, starts, rates), (_, length, channels) = saved, cotangent.shape
    arrays = cotangent, sequence.steps, sequence.reads
    d_ends = _states_between_chunks(arrays, rates, is_backward=True)
    by_channel, by_block = (length, channels), (length, triton.cdiv(channels, BLOCK), len(rates))
    d_inputs, d_steps, d_writes, d_reads, d_rates = _launch(
        scan_gradient_kernel,
        (*sequence, cotangent, starts, d_ends),
        rates,
        [by_channel, by_channel, by_block, by_block, starts.shape[1:]],
    )
    return Sequence(d_inputs, d_steps, d_writes.sum(2), d_reads.sum(2)), d_rates.sum((0, 1))


_scan.defvjp(_forward, _backward)
