"""Compiles whole programs for an H100, and holds their traffic and launches to limits.

The counting is done by `tools/gpu_cost.py` of the reference data.
"""

import dataclasses
import os
import runpy
import sys
import types
from pathlib import Path

import jax

from benchmarks.__main__ import tabulate
from dn50_jax.models import configure
from dn50_jax.sharding import data_mesh
from dn50_jax.training.job import config_of
from dn50_jax.training.overrides import load_recipe
from dn50_jax.training.tracing import abstract_step, stepper_for

# The image's side, or None for the recipe's first training step; what is limited; and the limit.
PROGRAMS = {
    "restormer": (512, "GB moved", 21),
    "nafnet": (512, "GB moved", 7),
    "scunet": (512, "GB moved", 14),
    "swinir": (512, "GB moved", 85),
    "mambairv2": (256, "kernels", 5000),
    "hybrid": (None, "GB moved", 265),
}


def lowered(name, side, tool):
    if side is None:
        run = dataclasses.replace(load_recipe(name).runs[0], precision="bfloat16")
        stepper = stepper_for(run, config_of(run.model), "gpu", data_mesh([tool["h100"]()]))
        return stepper.step.lower(*abstract_step(stepper, run.phases[0].batch, run.phases[0].patch))
    network = configure(name).declare().set_mode(precision="bfloat16", backend="gpu")
    image = jax.ShapeDtypeStruct((1, side, side, 3), "float32")
    return jax.jit(lambda network, x: network(x)).lower(*tool["on_h100"]((network, image)))


def in_sequence(program):
    """The program with each asynchronous fusion, such as a slice's copy, written as a plain one.

    The tool does not know those, and would count all of the array that they take a slice of.
    """
    text = program.as_text().replace(" fusion-start(", " fusion(")
    text = text.replace(" fusion-done(", " bitcast(")
    return types.SimpleNamespace(as_text=lambda: text, memory_analysis=program.memory_analysis)


def main(names):
    if not (folder := os.getenv("DN50_REFERENCE_DATA")):
        sys.exit("DN50_REFERENCE_DATA must name the reference data")
    tool, over = runpy.run_path(str(Path(folder, "tools", "gpu_cost.py"))), []

    def row(name):
        side, limited, limit = PROGRAMS[name]
        cost = tool["cost"](in_sequence(lowered(name, side, tool).compile()))
        if cost[limited] > limit:
            over.append(name)
        return {"Program": name} | {key: f"{value:,}" for key, value in cost.items()}

    list(tabulate(map(row, names or PROGRAMS)))
    sys.exit(f"over the limit: {', '.join(over)}" if over else 0)
