"""Estimates a program's peak memory from its trace, with no compiler and no device.

Every value that XLA does not fuse away takes memory from when it is made until it is last read.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend import core

from dn50_jax.memory.operations import (
    CONTROL_FLOW,
    ELEMENTWISE,
    Operation,
    Value,
    flattened,
    fused,
    needed_for,
    size_of,
)

# These operations may overwrite an operand of their result's size, if nothing reads it later.
IN_PLACE = ELEMENTWISE | CONTROL_FLOW | {"dynamic_update_slice", "scatter", "scatter-add"}


def estimated_peak(function: Callable[..., Any], *arguments: Any) -> int:
    """The bytes that a jitted call holds at its peak on one device, with arguments and results.

    Arguments may be `jax.ShapeDtypeStruct`s. Nothing is compiled or run.
    """
    return peak_of(jax.make_jaxpr(function)(*arguments).jaxpr)


def peak_of(program: core.Jaxpr, donated: int = 0) -> int:
    """The peak bytes of a jaxpr, whose first `donated` results reuse their arguments' memory."""
    given = sum(map(size_of, [*program.constvars, *program.invars]))
    return given + _working_memory(program, range(len(program.outvars)), donated)


def _working_memory(program: core.Jaxpr, wanted: Iterable[int], housed: int) -> int:
    """The peak bytes, without the arguments and the first `housed` results (counted elsewhere)."""
    operations: list[Operation] = []
    outputs = flattened(program, [Value(size_of(x)) for x in program.invars], operations)
    results = [outputs[place] for place in wanted]
    operations = needed_for(results, operations)
    sources = fused(operations, results)
    operations = [each for each in operations if not all(x in sources for x in each.results)]
    reads = [[s for x in each.operands for s in sources.get(x, (x,))] for each in operations]
    last_read = {value: time for time, values in enumerate([*reads, results]) for value in values}

    changes, scratch = [0] * (len(operations) + 2), [0] * (len(operations) + 2)
    has_place, own = set(outputs[:housed]), set()
    for time, operation in enumerate(operations):
        used = [place for place, result in enumerate(operation.results) if result in last_read]
        scratch[time] = _inner_memory(operation, used)
        spent = {value for value in reads[time] if value in own and last_read[value] == time}
        spare = [value.size for value in spent if operation.name in IN_PLACE]
        for result in (operation.results[place] for place in used):
            if result in has_place:
                continue
            if is_in_place := result.size in spare:
                spare.remove(result.size)
            own.add(result)
            changes[time + is_in_place] += result.size
            changes[last_read[result] + 1] -= result.size
    return max(map(sum, zip(itertools.accumulate(changes), scratch, strict=True)))


def _inner_memory(operation: Operation, used: list[int]) -> int:
    """The bytes that a loop or a conditional needs inside, beyond its operands and results."""

    def of(program: core.Jaxpr) -> int:
        count = len(program.outvars)
        if operation.name != "scan":
            return _working_memory(program, range(count), count)
        # A carry is as large inside a scan as outside it, but one step's slice is smaller.
        outputs = zip(program.outvars, operation.results, strict=True)
        carried = [
            place for place, (row, whole) in enumerate(outputs) if size_of(row) == whole.size
        ]
        inputs = zip(map(size_of, program.invars), operation.operands, strict=True)
        rows = sum(row for row, whole in inputs if row < whole.size)
        return rows + _working_memory(program, {*used, *carried}, count)

    return max(map(of, operation.programs), default=0)
