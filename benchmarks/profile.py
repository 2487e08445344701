"""Where the time goes, by the kind of XLA's kernels."""

import collections
import functools
import re
import tempfile
from pathlib import Path

import jax

from benchmarks.forward import picture
from benchmarks.timing import matrix_product_rate, seconds
from benchmarks.training import BATCH, PATCHES, our_program, random_patches
from dn50_jax.models import configure
from dn50_jax.models.cost import multiply_accumulates

SHORT_OF_TARGET = ("NAFNet", "SCUNet", "RCAN", "FFDNet")
# A kernel is of the first kind that it has an operation of, and else it only copies.
KINDS = {
    "Products": {"dot", "convolution", "custom-call"},
    "Sums": {"reduce", "reduce-window"},
    "Elementwise": {"multiply", "divide", "maximum", "add", "exponential"},
    "Copies": set(),
}
# Their time is that of the kernels within them.
CONTAINERS = {"while", "call", "conditional"}
COMPUTATION = re.compile(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.DOTALL | re.MULTILINE)
INSTRUCTION = re.compile(r"%(\S+) = (.*?) ([a-z-]+)\((?:.*calls=%([\w.-]+))?")


def kinds_of_kernels(program):
    """By name, read from the compiled program's text."""
    bodies = {name: INSTRUCTION.findall(body) for name, body in COMPUTATION.findall(program)}
    kinds = {}
    for name, _, operation, fused in (row for body in bodies.values() for row in body):
        # Arithmetic on integers only finds what to copy.
        inner = {within for _, result, within, _ in bodies.get(fused, ()) if "f" in result}
        if operation not in CONTAINERS:
            held = inner | {operation}
            kinds[name] = next((kind for kind, its in KINDS.items() if its & held), "Copies")
    return kinds


def shares(program, work):
    """Each kind's percentage of the time of all kernels."""
    kinds, totals = kinds_of_kernels(program.as_text()), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            seconds(work)
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for line in (line for plane in trace.planes for line in plane.lines):
        for event in line.events:
            if kind := kinds.get(dict(event.stats).get("hlo_op")):
                totals[kind] += event.duration_ns
    return {f"{kind}, %": round(100 * totals[kind] / totals.total()) for kind in KINDS}


def profile(options):
    """A 256² forward pass, and the step of `step`. Kernels overlap, unless there is one core."""

    def row(name, task, program, work, operations):
        time = min(seconds(work) for _ in range(3))
        roofline = operations / matrix_product_rate(options.precision)
        labels = {"Network": name, "Work": task, "Time, s": time, "Roofline, s": roofline}
        return labels | shares(program, work)

    for name in options.networks or dict.fromkeys([*SHORT_OF_TARGET, *PATCHES]):
        network = configure(name.lower()).build().set_mode(precision=options.precision)
        image = picture(256, 256)
        program = jax.jit(lambda network, x: network(x)).lower(network, image).compile()
        work = functools.partial(program, network, image)
        yield row(name, "Forward", program, work, 2 * multiply_accumulates(network, 256))
        if name in PATCHES:
            # Each product has two more in the backward pass.
            operations = 3 * BATCH * 2 * multiply_accumulates(network, PATCHES[name])
            given = name, random_patches(name), options.precision
            yield row(name, "Step", *our_program(*given), operations)
