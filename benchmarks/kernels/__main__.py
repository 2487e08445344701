"""Examines the fused GPU kernels. docs/kernels.md explains the results."""

import argparse
import importlib
import os

SECTIONS = {
    "assembly": "compiles every kernel for an H100; needs the [cuda] extra",
    "traffic": "counts each kernel's reads, writes and arithmetic in Triton's interpreter",
    "networks": "the bytes that whole programs move; needs [cuda] and DN50_REFERENCE_DATA",
    "proofs": "tests and times every kernel on this GPU; the others need none",
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
parser.add_argument("section", choices=SECTIONS, help="; ".join(map(": ".join, SECTIONS.items())))
parser.add_argument("names", nargs="*", help="only these rows")
options = parser.parse_args()
# JAX and Triton read these as they are imported.
os.environ["TRITON_INTERPRET"] = str(int(options.section == "traffic"))
if options.section != "proofs":
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("DN50_KERNELS", "on")
importlib.import_module(f"benchmarks.kernels.{options.section}").main(options.names)
