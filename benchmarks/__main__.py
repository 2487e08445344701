"""Times dn50_jax beside its peers, on whatever device is present, and prints Markdown tables."""

import argparse
import importlib
import os
import platform

from dn50_jax.runtime import reuse_freed_memory

# Each section is the function of that name in this module.
SECTIONS = {
    **dict.fromkeys(("forward", "torch_compile", "others"), "forward"),
    "forms": "forms",
    "step": "training",
    "profile": "profile",
    "muon": "muon",
    **dict.fromkeys(("tiled", "bundled", "metrics", "commands", "scaling"), "pipelines"),
    "loading": "loading",
    "files": "files",
}


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--networks", nargs="+", help="only these, as the tables name them")
    parser.add_argument(
        "--sizes", nargs="+", metavar="HxW", type=lambda text: tuple(map(int, text.split("x")))
    )
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--exports", help="a folder that keeps `forward`'s ONNX files between runs")
    parser.add_argument("--photos", help="the data for `muon`; default: the packaged photographs")
    parser.add_argument("--chart", help="draw `forward` into this picture")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    return options


def cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}" if value >= 0.1 else f"{value:.3f}"


def tabulate(rows):
    """Prints each row as it comes."""
    for number, row in enumerate(rows):
        if not number:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)
        yield row


def main():
    options = parse()
    # The peers run in this process, so they gain from this too.
    reuse_freed_memory()
    # PyTorch shares the GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import torch

    from benchmarks.timing import matrix_product_rate

    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores"
    rate = matrix_product_rate(options.precision) / 1e9
    print(f"{device}; jax {jax.__version__}, torch {torch.__version__}; {options.precision}")
    print(f"A large matrix product runs at {rate:.0f} GFLOP/s.")
    if jax.default_backend() != "cpu" and not torch.cuda.is_available():
        print("PyTorch is on the CPU and JAX is not, so the ratios mean nothing.")
    for name in options.sections or SECTIONS:
        section = getattr(importlib.import_module(f"benchmarks.{SECTIONS[name]}"), name)
        print(f"\n{name}: {section.__doc__}\n")
        rows = list(tabulate(section(options)))
        if name == "forward" and options.chart:
            from benchmarks.chart import draw

            draw(rows, f"One {options.precision} forward pass: {device}", options.chart)


if __name__ == "__main__":
    main()
