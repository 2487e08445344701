"""An outline of a traced program as XLA sees it: a flat list of operations, some of them fused."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.extend import core

CONTROL_FLOW = {"cond", "scan", "while"}
# The results of these operations share their operands' memory.
ALIASES = {"copy", "name", "optimization_barrier", "reshape", "squeeze", "stop_gradient"}
# A matrix product can do these as it reads its operands.
VIEWS = {"broadcast_in_dim", "convert_element_type", "slice", "split", "transpose"}
ELEMENTWISE = {
    "abs", "add", "add_any", "and", "bitcast_convert_type", "clamp", "convert_element_type", "cos",
    "div", "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt",
    "integer_pow", "is_finite", "le", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne",
    "neg", "not", "or", "pow", "reduce_precision", "rem", "round", "rsqrt", "select_n",
    "shift_right_logical", "sign", "sin", "sqrt", "square", "sub", "tanh", "xor",
}  # fmt: skip
FUSIBLE = VIEWS | ELEMENTWISE | {"concatenate", "dynamic_slice", "iota", "pad", "rev", "stack"}
# These store their results, but compute fusible operands on the fly.
FUSING = {"argmax", "argmin", "dynamic_update_slice", "gather", "reduce_max", "reduce_sum"}


@dataclasses.dataclass(eq=False)
class Value:
    size: int


@dataclasses.dataclass
class Operation:
    name: str
    operands: list[Value]
    results: list[Value]
    # The bodies of a loop, or the branches of a conditional.
    programs: list[core.Jaxpr]


def size_of(variable: Any) -> int:
    """A variable's size in bytes. A token has none."""
    array = variable.aval
    return array.size * array.dtype.itemsize if hasattr(array, "dtype") else 0


def flattened(
    program: core.Jaxpr, arguments: Sequence[Value], into: list[Operation]
) -> list[Value]:
    """Appends the program's operations, with its calls inlined, and returns its results."""
    values: dict[Any, Value] = dict(zip(program.invars, arguments, strict=True))

    def read(variable: Any) -> Value:
        if isinstance(variable, core.Literal):
            return Value(0)
        return values.setdefault(variable, Value(size_of(variable)))

    for equation in program.eqns:
        name, operands = equation.primitive.name, [*map(read, equation.invars)]
        programs = [*core.jaxprs_in_params(equation.params)]
        if name in ALIASES:
            results = operands
        elif _is_call(equation, programs):
            results = flattened(programs[0], operands, into)
        else:
            results = [*map(read, equation.outvars)]
            into.append(Operation(name, operands, results, programs * (name in CONTROL_FLOW)))
        values.update(zip(equation.outvars, results, strict=False))
    return [*map(read, program.outvars)]


def _is_call(equation: core.JaxprEqn, programs: list[core.Jaxpr]) -> bool:
    """Whether an equation only calls a jaxpr, as `jit` does.

    Reductions and kernels do not count.
    """
    name = equation.primitive.name
    is_single_trip = name == "scan" and equation.params["length"] == 1
    if (name in CONTROL_FLOW and not is_single_trip) or name.startswith("reduce"):
        return False
    signature = len(equation.invars), len(equation.outvars)
    return [(len(inner.invars), len(inner.outvars)) for inner in programs] == [signature]


def needed_for(results: Sequence[Value], operations: list[Operation]) -> list[Operation]:
    wanted, needed = set(results), []
    for operation in reversed(operations):
        if not wanted.isdisjoint(operation.results):
            wanted.update(operation.operands)
            needed.append(operation)
    return needed[::-1]


def fused(operations: list[Operation], results: Sequence[Value]) -> dict[Value, set[Value]]:
    """Maps each value that is never stored to the stored values that it is computed from."""
    readers = collections.defaultdict(list, {result: ["caller"] for result in results})
    for operation in operations:
        for operand in set(operation.operands):
            readers[operand].append(operation.name)

    sources: dict[Value, set[Value]] = {}
    for operation in operations:
        if operation.name not in FUSIBLE:
            continue
        inputs = {source for x in operation.operands for source in sources.get(x, (x,))}
        is_view = operation.name in VIEWS and sources.keys().isdisjoint(operation.operands)
        for result in operation.results:
            names, count = readers[result], len(readers[result])
            can_fuse = all(
                name in FUSIBLE or name in FUSING or (is_view and name == "dot_general")
                for name in names
            )
            # XLA fuses where that moves fewer bytes than storing the value and reading it back.
            reread = (count - 1) * sum(source.size for source in inputs)
            if can_fuse and (is_view or reread <= (count + 1) * result.size):
                sources[result] = inputs
    return sources
