"""Counts what each kernel really reads, writes and computes, by running it in the interpreter.

Two small images give the counts for each further pixel, and those are scaled to 512².
"""

import collections
from functools import partial

import jax
import numpy as np

from benchmarks.__main__ import tabulate
from benchmarks.kernels import cases
from benchmarks.kernels.interpreter import interpreting
from dn50_jax.ops import gpu
from dn50_jax.ops.mode import Mode

PIXELS = 512**2
# An H100's, for each second: memory, the L1 cache, bfloat16 products and float32 arithmetic.
RATES = {"memory": 3e12, "loaded": 14e12, "matrix": 800e12, "other": 60e12}
BYTES = "read", "written", "loaded"
CASES = {
    "Restormer's attention, 96": lambda side: cases.channel_attention((1, 32, side, 96), 1, False),
    "Restormer's feed-forward, 96": lambda side: cases.feed_forward((1, 32, side, 96), 255, False),
    "NAFNet's first half, 64": lambda side: cases.mix_pixels((1, 32, side, 64)),
    "NAFNet's second half, 64": lambda side: cases.mix_channels((1, 32, side, 64)),
    "SwinIR's attention, 180": lambda side: cases.windows((1, 32, side, 180), 6, 8, 4),
    "SwinIR's perceptron, 180": lambda side: cases.perceptron((1, 32, side, 180), 360),
    "Scan, 32": lambda side: cases.selective_scan(32 * side, 1, 32, 16),
}


def counted(launches):
    totals = collections.defaultdict(collections.Counter)
    for launch in launches:
        total = totals[launch.name.removesuffix("_kernel")]
        total.update(launch.operations, launches=1)
        for buffer in launch.buffers:
            size = buffer.array.itemsize
            total["read"] += size * np.count_nonzero(buffer.reads)
            total["loaded"] += size * buffer.reads.sum()
            total["written"] += size * buffer.writes.sum()
    return totals


def passes(op, arrays, options):
    """The counts of the forward pass, and those of the backward pass."""

    def form(*arrays):
        return gpu.FORMS[op](Mode("bfloat16", backend="gpu"), *arrays, *options)

    # Two programs, so that XLA cannot share what the backward pass computes again.
    with interpreting() as launches:
        outputs, backward = jax.block_until_ready(jax.jit(partial(jax.vjp, form))(*arrays))
        forward = counted(launches)
        launches.clear()
        jax.block_until_ready(jax.jit(lambda backward, y: backward(y))(backward, outputs))
    return {"Forward": forward, "Backward": counted(launches)}


def rows(name):
    small, large = (passes(*CASES[name](side)) for side in (8, 16))
    for direction, kernels in large.items():
        for kernel, total in kernels.items():
            extra = total - small[direction][kernel]
            count = collections.Counter({k: v * PIXELS / (32 * 8) for k, v in extra.items()})
            count["memory"] = count["read"] + count["written"]
            limit = max(RATES, key=lambda key: count[key] / RATES[key])
            times = f" ×{total['launches']}" * (total["launches"] > 1)
            yield {
                "Op and width": name,
                "Pass": direction,
                "Kernel": f"`{kernel}`{times}",
                **{
                    f"{k.title()}, MB": round(count[k] / 1e6) for k in ("read", "written", "loaded")
                },
                **{f"{k.title()}, GFLOP": f"{count[k] / 1e9:.1f}" for k in ("matrix", "other")},
                "At least, µs": f"{1e6 * count[limit] / RATES[limit]:.0f} ({limit})",
            }


def main(names):
    list(tabulate(row for name in names or CASES for row in rows(name)))
