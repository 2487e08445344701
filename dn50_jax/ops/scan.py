"""Loops: Mamba's selective scan (Gu and Dao, 2023), and the loop over a stack's blocks."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.ops.forms import FusedOp, Op
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.remat import KEEP_SMALL

type Rates = Float[Array, "states channels"]
type State = Float[Array, "batch states channels"]
type Outputs = Float[Array, "length batch channels"]


class Sequence(NamedTuple):
    """All in float32, at any precision: errors compound along the scan."""

    inputs: Float[Array, "length batch channels"]
    steps: Float[Array, "length batch channels"]
    writes: Float[Array, "length batch states"]
    reads: Float[Array, "length batch states"]


@FusedOp
def selective_scan(mode: Mode, sequence: Sequence, rates: Rates) -> Outputs:
    """From h = 0: h ← exp(step·rate)·h + step·write·input, and the output is Σ read·h."""
    return scan_in_order(rates, empty_state(sequence, rates), sequence)[1]


def empty_state(sequence: Sequence, rates: Rates) -> State:
    return jnp.zeros((sequence.inputs.shape[1], *rates.shape))


def scan_in_order(rates: Rates, state: State, sequence: Sequence) -> tuple[State, Outputs]:
    return jax.lax.scan(functools.partial(advance, rates), state, sequence)


def advance(rates: Rates, state: State, token: Sequence) -> tuple[State, Array]:
    inputs, steps, writes, reads = token
    state = jnp.exp(steps[:, None] * rates) * state + (steps * inputs)[:, None] * writes[..., None]
    return state, jnp.einsum("bsc,bs->bc", state, reads, precision="highest")


@Op
def scan_blocks(
    mode: Mode, block: Callable[[Array, Any, Any], Array], x: Array, parameters: Any, arguments: Any
) -> Array:
    """x ← block(x, parameters, arguments), with one row of each at a time. x keeps its type."""

    def step(x: Array, row: tuple[Any, Any]) -> tuple[Array, None]:
        return block(x, *row).astype(x.dtype), None

    # XLA removes a loop of one trip, and would then share the two computations of its block.
    is_single = len(jax.tree.leaves(parameters)[0]) == 1
    body = jax.checkpoint(step, prevent_cse=is_single, policy=KEEP_SMALL) if mode.remat else step
    return jax.lax.scan(body, x, (parameters, arguments))[0]
