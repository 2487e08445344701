"""Compiles the kernels of full-size networks and of their gradients to an H100's machine code.

Lowering a kernel puts the cuda extra's assembler first on PATH, so this uses the one that XLA does.
"""

import collections
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from benchmarks.__main__ import tabulate
from dn50_jax.models import configure

NETWORKS = "restormer", "nafnet", "scunet", "swinir", "hat", "mambairv2"
# What a program may have on an A100. An H100 allows 227.
MAX_SHARED_KIB = 163
# A few spilled registers stay in the L1 cache. Many mean that a tile is too large.
MAX_SPILLED_BYTES = 512


def lower(name):
    network = configure(name).declare().set_mode(precision="bfloat16", backend="gpu")
    loss = jax.value_and_grad(lambda network, x: network(x).sum())
    images = jax.ShapeDtypeStruct((2, 192, 256, 3), "float32")
    jax.jit(loss).trace(network, images).lower(lowering_platforms=("cuda",))


def assemble(ptx):
    """The registers of a thread, the bytes that it spills, and a program's shared memory."""
    command = ["ptxas", "-v", "-arch=sm_90a", ptx, "-o", ptx.with_suffix(".cubin")]
    report = subprocess.run(command, capture_output=True, text=True)
    if report.returncode:
        sys.exit(report.stderr)
    text = report.stderr + ptx.with_suffix(".compile_info").read_text()
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"shared_mem_bytes: (\d+)"
    return [int(re.search(pattern, text)[1]) for pattern in patterns]


def main(names):
    variants = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"JAX_TRITON_DUMP_DIR": folder, "DN50_CACHE": folder}
        for name in names or NETWORKS:
            lower(name)
        for ptx in Path(folder).glob("*/*.ptx"):
            variants[ptx.stem].append(assemble(ptx))
    rows = tabulate(
        {
            "Kernel": f"`{name}`",
            "Variants": len(found),
            "Most registers": max(registers for registers, _, _ in found),
            "Most spilled, bytes": max(spilled for _, spilled, _ in found),
            "Most shared, KiB": -(-max(shared for _, _, shared in found) // 1024),
        }
        for name, found in sorted(variants.items())
    )
    if not variants or any(
        row["Most spilled, bytes"] > MAX_SPILLED_BYTES or row["Most shared, KiB"] > MAX_SHARED_KIB
        for row in list(rows)
    ):
        sys.exit("a kernel needs too many registers or too much shared memory, or none compiled")
