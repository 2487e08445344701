"""Proves fused kernels on this device: each must agree with its reference, and beat XLA's form.

`verdicts.py` runs this as a program. It reads the calls from stdin, and prints a line for each.
"""

import faulthandler
import functools
import inspect
import json
import math
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dn50_jax.ops import gpu
from dn50_jax.ops.forms import Call
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.scan import Sequence

# A kernel's error may be this many times that of XLA's form, plus one rounding to bfloat16.
ERROR_FACTOR, ROUNDING = 3, 2**-8
# With fewer values, as in a temperature's gradient, which error is larger is a matter of chance.
MIN_COMPARED = 16
# The most tokens of a scan and windows of `attend`, whose references would need 10 GB otherwise.
LONGEST = dict.fromkeys(Sequence._fields, 16_500)
LONGEST |= dict.fromkeys(("queries", "keys", "values", "labels"), 128)
ROUNDS, CALLS_PER_ROUND = 7, 5


def trial_arguments(call: Call) -> dict[str, Any]:
    """Random arguments of the call's shapes and of realistic sizes, by name."""
    given = inspect.signature(call.op.reference).bind(None, *call.arguments, **call.keywords)
    named, rng = dict(list(given.arguments.items())[1:]), np.random.default_rng(0)

    def draw(path: tuple, leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        name = jax.tree_util.keystr(path[-1:], simple=True)
        if name == "shift":
            return named["window"] // 2
        values = rng.standard_normal(leaf.shape, np.float32)[: LONGEST.get(name)]
        if name == "kernel":
            values /= math.sqrt(math.prod(leaf.shape[:-1]))
        elif name in ("steps", "rates"):
            values = np.abs(values) * (0.1 if name == "steps" else -1)
        return jnp.asarray(values, leaf.dtype)

    return jax.tree.map_with_path(draw, named)


def compiled(form: Callable[..., Any], mode: Mode, named: dict[str, Any]) -> Callable[[], list]:
    """A call that gives the form's outputs and, in training, the gradients of all its arrays."""
    leaves, structure = jax.tree.flatten(named)
    arrays = {
        place: leaf.astype(jnp.promote_types(leaf.dtype, mode.precision))
        for place, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
    }

    def outputs(arrays: dict[int, jax.Array]) -> list[jax.Array]:
        filled = [arrays.get(place, leaf) for place, leaf in enumerate(leaves)]
        return jax.tree.leaves(form(mode, **jax.tree.unflatten(structure, filled)))

    rng = np.random.default_rng(1)
    # Small whole numbers are the same in every precision.
    cotangents = [
        jnp.asarray(rng.integers(-8, 9, y.shape, np.int8), y.dtype)
        for y in (jax.eval_shape(outputs, arrays) if mode.training else ())
    ]

    @jax.jit
    def results(arrays: dict[int, jax.Array], cotangents: list[jax.Array]) -> list[jax.Array]:
        if not mode.training:
            return outputs(arrays)
        values, backward = jax.vjp(outputs, arrays)
        return values + jax.tree.leaves(backward(cotangents))

    return lambda: results(arrays, cotangents)


def agrees(fused: np.ndarray, plain: np.ndarray, exact: np.ndarray) -> bool:
    """The largest error finds a few wrong values, and the total error many that are slightly so."""
    if exact.size < MIN_COMPARED:
        return bool(np.isfinite(fused).all())
    return all(
        np.linalg.norm(fused - exact, order)
        <= ERROR_FACTOR * np.linalg.norm(plain - exact, order)
        + ROUNDING * np.linalg.norm(exact, order)
        for order in (2, np.inf)
    )


def median_seconds(*calls: Callable[[], list]) -> list[float]:
    """They alternate, so that a change in the GPU's clock or load affects all alike."""

    def seconds(call: Callable[[], list]) -> float:
        started = time.perf_counter()
        for _ in range(CALLS_PER_ROUND):
            results = call()
        jax.block_until_ready(results)
        return (time.perf_counter() - started) / CALLS_PER_ROUND

    rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def judge(call: Call, training: bool) -> dict[str, Any]:
    named = trial_arguments(call)
    fused, plain, exact = (
        compiled(form, Mode(precision, training, backend=backend), named)  # type: ignore[arg-type]
        for form, precision, backend in (
            (gpu.FORMS[call.op], "bfloat16", "gpu"),
            (call.op, "bfloat16", "xla"),
            (call.op, "float32", "reference"),
        )
    )
    results = ([np.asarray(y, np.float32).ravel() for y in run()] for run in (fused, plain, exact))
    is_right = all(agrees(*forms) for forms in zip(*results, strict=True))
    ours, theirs = median_seconds(fused, plain)
    passes = is_right and ours < theirs
    return {"passes": passes, "agrees": is_right, "seconds": ours, "xla_seconds": theirs}


def main() -> None:
    hardware_id, calls, training, seconds = pickle.load(sys.stdin.buffer)
    # This ends the process even while it waits for the GPU. Each call sets the timer afresh.
    set_deadline = functools.partial(faulthandler.dump_traceback_later, seconds, exit=True)
    set_deadline()
    jax.config.update("jax_cuda_visible_devices", str(hardware_id))
    # If the GPU does not take a second process, this fails before any kernel can be blamed.
    jax.block_until_ready(jnp.zeros(1, device=jax.devices("gpu")[0]))
    print("ready", flush=True)
    for call in calls:
        set_deadline()
        try:
            verdict = judge(call, training)
        except jax.errors.JaxRuntimeError as error:
            # A full GPU says nothing about the kernel. Any other error may have left it unusable.
            if "out of memory" not in str(error).lower():
                raise
            verdict = {}
        print("verdict", json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
