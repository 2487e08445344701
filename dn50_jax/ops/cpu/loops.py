"""The loops' forms for CPUs."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from dn50_jax.ops import scan
from dn50_jax.ops.cpu.stored import stored
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.xla.selective_scan import scan_in_segments

SEGMENT = 256


def selective_scan(mode: Mode, sequence: scan.Sequence, rates: scan.Rates) -> scan.Outputs:
    """One token after another, so that the state stays in cache."""
    return scan_in_segments(scan.scan_in_order, SEGMENT, sequence, rates)


def scan_blocks(
    mode: Mode, block: Callable[[Array, Any, Any], Array], x: Array, parameters: Any, arguments: Any
) -> Array:
    """Copies each block's gains and biases out of the stack, so that no loop has to slice it."""

    def with_copies(x: Array, row: Any, arguments: Any) -> Array:
        return block(x, jax.tree.map(lambda p: stored(p) if p.ndim == 1 else p, row), arguments)

    return scan.scan_blocks.reference(mode, with_copies, x, parameters, arguments)
