"""Training: a step beside PyTorch's, and Muon beside AdamW."""

import dataclasses
import json
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import seconds
from dn50_jax.recipe import InferencePlan, Member, Model, Optimizer, Phase, Recipe, Run, Schedule
from dn50_jax.runtime import reuse_freed_memory

NETWORKS = ("Hybrid", "Restormer", "NAFNet", "SwinIR")
BATCH, STEPS = 2, 3
ADAMW_STEPS, MUON_STEPS = 800, 320
RATES = (2e-3, 4e-3, 8e-3, 1.6e-2)


def our_step(name, patches, precision):
    from dn50_jax.data.pipeline import Batch
    from dn50_jax.layers.blueprint import take_apart
    from dn50_jax.models import configure
    from dn50_jax.sharding import data_mesh, split_batch
    from dn50_jax.training.step import Stepper

    jax.config.update("jax_default_matmul_precision", "highest")
    config, mesh = configure(name.lower()), data_mesh(jax.devices()[:1])
    phase = Phase(patches.shape[1], BATCH, 100)
    run = Run("timed", Model(name.lower()), (phase,), Schedule(1e-4), precision=precision)
    stepper = Stepper(run, config.declare(), mesh)
    state = stepper.start(take_apart(config.build())[1], 0)

    def step():
        nonlocal state
        batch = split_batch(Batch(patches, np.zeros(BATCH, np.float32)), mesh)
        state, _ = stepper.step(state, batch, stepper.controls(0, 0), {})
        return state

    return step, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def their_step(name, patches, precision, channels_last):
    import torch

    from benchmarks.peers import DEVICE, as_tensor, autocast, peer, placed

    network = placed(peer(name), channels_last=channels_last).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, weight_decay=0, fused=True)

    def step():
        clean = as_tensor(patches, channels_last=channels_last) / 255
        noisy = (clean + 50 / 255 * torch.randn_like(clean)).clip(0, 1)
        optimizer.zero_grad()
        with autocast(precision):
            loss = (network(noisy) - clean).abs().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, lambda: DEVICE == "cuda" and torch.cuda.max_memory_allocated()


def measure(make_step, *arguments):
    """The median seconds of a step, and the GiB at peak: the device's, or else the process's."""
    # The training command does this, so PyTorch gets it too.
    reuse_freed_memory()
    step, device_peak = make_step(*arguments)
    _, *times = (seconds(step) for _ in range(STEPS))
    status = Path("/proc/self/status").read_text()
    peak = device_peak() or 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return statistics.median(times), peak / 2**30


def alone(*arguments):
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def step(options):
    """A step of AdamW on L1 with a batch of 2, beside the faster of PyTorch's two layouts."""
    for name in options.networks or NETWORKS:
        side = 64 if name == "SwinIR" else 128
        patches = np.random.default_rng(0).integers(0, 256, (BATCH, side, side, 3), np.uint8)
        given = name, patches, options.precision
        time, memory = alone(our_step, *given)
        their_time, their_memory = min(alone(their_step, *given, last) for last in (False, True))
        yield {
            "Network": name,
            "Size": f"{side}×{side}",
            "Ours, s": time,
            "PyTorch, s": their_time,
            "Ratio": their_time / time,
            "Ours, GiB": memory,
            "PyTorch, GiB": their_memory,
        }


def muon(options):
    """The tiny hybrid on batches of 8 × 32², with a cosine at each rate. Compiling is left out."""
    from dn50_jax.data.sources import build_catalog, demo_catalog
    from dn50_jax.training.trainer import train

    base = Run("timed", Model("hybrid", "tiny"), (Phase(32, 8, 1),), Schedule(1))
    catalog = build_catalog([options.photos], [base.data]) if options.photos else demo_catalog()
    for name, steps in (("adamw", ADAMW_STEPS), ("muon", MUON_STEPS)):
        for rate in RATES:
            schedule, phases = Schedule(rate, warmup=0.05), (Phase(32, 8, steps),)
            run = dataclasses.replace(
                base, optimizer=Optimizer(name), schedule=schedule, phases=phases
            )
            with tempfile.TemporaryDirectory() as workdir:
                recipe = Recipe((run,), InferencePlan((Member("timed"),)), log_every=40)
                train(recipe, catalog, Path(workdir))
                log = list(map(json.loads, Path(workdir, "metrics.jsonl").read_text().splitlines()))
            yield {
                "Optimiser": name,
                "Rate": f"{rate:g}",
                "Steps": steps,
                "Time, s": steps / statistics.median(entry["steps_per_second"] for entry in log),
                "Validation, dB": log[-1]["validation_psnr"],
            }
