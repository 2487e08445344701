"""The loops' forms for CPUs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.ops import scan
from dn50_jax.ops.cpu.stored import stored
from dn50_jax.ops.mode import Mode

# The backward pass keeps one state for this many tokens, and computes the rest again.
CHUNK = 256


def selective_scan(mode: Mode, sequence: scan.Sequence, rates: scan.Rates) -> scan.Outputs:
    """One token after another, so that the state stays in cache."""
    length = len(sequence.inputs)
    size = math.ceil(length / math.ceil(length / CHUNK))

    def chunked(x: Array) -> Array:
        return jnp.pad(x, ((0, -length % size), (0, 0), (0, 0))).reshape(-1, size, *x.shape[1:])

    step = jax.checkpoint(functools.partial(scan.scan_in_order, rates), prevent_cse=False)
    state = scan.empty_state(sequence, rates)
    _, outputs = jax.lax.scan(step, state, jax.tree.map(chunked, sequence))
    return jax.lax.collapse(outputs, 0, 2)[:length]


def scan_blocks(
    mode: Mode, block: Callable[[Array, Any, Any], Array], x: Array, parameters: Any, arguments: Any
) -> Array:
    """Copies each block's gains and biases out of the stack, so that no loop has to slice it."""

    def with_copies(x: Array, row: Any, arguments: Any) -> Array:
        return block(x, jax.tree.map(lambda p: stored(p) if p.ndim == 1 else p, row), arguments)

    return scan.scan_blocks.reference(mode, with_copies, x, parameters, arguments)
