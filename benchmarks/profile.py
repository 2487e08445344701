"""Where the time goes, by the kind of XLA's kernels."""

import collections
import os
import re
import tempfile
from pathlib import Path

import jax

from benchmarks.pictures import picture
from benchmarks.timing import compiled, matrix_product_rate, own_process, seconds
from benchmarks.training import PATCHES, our_program, random_patches
from dn50_jax.models import configure
from dn50_jax.models.cost import multiply_accumulates

FORWARD = ("Restormer", "NAFNet", "SCUNet", "RCAN", "FFDNet")
PRODUCTS = {"dot", "convolution", "custom-call"}
COPIES = {
    *("fusion", "parameter", "constant", "bitcast", "broadcast", "reshape", "copy", "transpose"),
    *("slice", "dynamic-slice", "dynamic-update-slice", "concatenate", "pad", "reverse", "gather"),
}
KINDS = ("Products", "Other arithmetic", "Copies")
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
            kinds[name] = KINDS[0 if held & PRODUCTS else 1 if held - COPIES else 2]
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
    assert totals, "the profiler recorded no kernels"
    return {f"{kind}, %": round(100 * totals[kind] / totals.total()) for kind in KINDS}


def forward_pass(name, precision):
    network = configure(name.lower()).build().set_mode(precision=precision)
    work, _ = compiled(lambda network, x: network(x), network, picture(256, 256))
    return work.func, work, multiply_accumulates(network, 256)


def training_step(name, precision):
    patches, network = random_patches(name), configure(name.lower()).declare()
    # Each product has two more in the backward pass.
    products = 3 * len(patches) * multiply_accumulates(network, patches.shape[1])
    return *our_program(name, patches, precision), products


def on_one_core(prepare, name, precision):
    """With more, kernels overlap, and a trace misses the part that other threads do."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    program, work, products = prepare(name, precision)
    time = min(seconds(work) for _ in range(2))
    roofline = 2 * products / matrix_product_rate(precision)
    return {"Time, s": time, "Roofline, s": roofline} | shares(program, work)


def profile(options):
    """A 256² forward pass, and the step of `step`, on one core and with freed memory kept."""
    for prepare, networks in ((forward_pass, FORWARD), (training_step, PATCHES)):
        for name in options.networks or networks:
            with own_process() as process:
                figures = process.submit(on_one_core, prepare, name, options.precision).result()
            yield {"Network": name, "Work": prepare.__name__.replace("_", " ")} | figures
