"""How soon Muon reaches the validation score that AdamW ends on."""

import dataclasses
import json
import statistics
import tempfile
from pathlib import Path

from dn50_jax.data.sources import build_catalog, demo_catalog
from dn50_jax.recipe import InferencePlan, Member, Model, Optimizer, Phase, Recipe, Run, Schedule
from dn50_jax.training.trainer import train

# By optimiser: its steps, and rates on both sides of its best.
TRIALS = {"adamw": (800, (2e-3, 4e-3, 6e-3)), "muon": (340, (6e-3, 1e-2, 1.6e-2))}


def muon(options):
    """The tiny hybrid on batches of 8 × 32², with a cosine at each rate. Compiling is left out."""
    base = Run("timed", Model("hybrid", "tiny"), (Phase(32, 8, 1),), Schedule(1))
    catalog = build_catalog([options.photos], [base.data]) if options.photos else demo_catalog()
    for name, (steps, rates) in TRIALS.items():
        for rate in rates:
            schedule, phases = Schedule(rate, warmup=0.05), (Phase(32, 8, steps),)
            run = dataclasses.replace(
                base, optimizer=Optimizer(name), schedule=schedule, phases=phases
            )
            with tempfile.TemporaryDirectory() as workdir:
                recipe = Recipe((run,), InferencePlan((Member("timed"),)), log_every=20)
                train(recipe, catalog, Path(workdir))
                log = list(map(json.loads, Path(workdir, "metrics.jsonl").read_text().splitlines()))
            yield {
                "Optimiser": name,
                "Rate": f"{rate:g}",
                "Steps": steps,
                "Time, s": steps / statistics.median(entry["steps_per_second"] for entry in log),
                "Validation, dB": log[-1]["validation_psnr"],
            }
