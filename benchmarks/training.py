"""A training step beside PyTorch's, each in a process of its own so that its memory is too."""

import contextlib
import functools
from pathlib import Path

import jax
import numpy as np

from benchmarks.timing import own_process, race, seconds

PATCHES = {"Hybrid": 128, "Restormer": 128, "NAFNet": 128, "SwinIR": 64}
BATCH = 2

# In a contender's process: its step, and how to ask for its device's peak memory.
_contender = []


def random_patches(name):
    side = PATCHES.get(name, 128)
    return np.random.default_rng(0).integers(0, 256, (BATCH, side, side, 3), np.uint8)


def our_program(name, patches, precision, preset=None):
    """The compiled step of `dn50 train`, and a function that takes one."""
    from dn50_jax.data.pipeline import Batch
    from dn50_jax.models import configure
    from dn50_jax.ops.verdicts import proven_kernels
    from dn50_jax.recipe import Model, Phase, Run, Schedule
    from dn50_jax.sharding import data_mesh, split_batch
    from dn50_jax.training.parameters import by_name
    from dn50_jax.training.step import Stepper

    config, mesh = configure(name.lower(), preset), data_mesh(jax.devices()[:1])
    phase = Phase(patches.shape[1], count := len(patches), 100)
    run = Run("timed", Model(name.lower()), (phase,), Schedule(1e-4), precision=precision)
    network = config.declare().set_mode(precision=precision)
    stepper = Stepper(run, network.set_mode(kernels=proven_kernels(network, training=True)), mesh)
    state = stepper.start(by_name(config.build()), 0)

    def arguments():
        batch = split_batch(
            Batch(patches, np.zeros(count, "f4"), np.zeros((count, 3, 2), "f4")), mesh
        )
        return state, batch, stepper.controls(0, 0), {}

    def step():
        nonlocal state
        state, metrics = program(*arguments())
        return metrics

    program = stepper.step.lower(*arguments()).compile()
    return program, step


def our_step(*given):
    _, step = our_program(*given)
    return step, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def their_step(name, patches, precision, channels_last, compiled=False, **changes):
    import torch

    from benchmarks.peers import DEVICE, as_tensor, autocast, compile_blocks, peer, placed

    network = placed(peer(name, **changes), channels_last=channels_last).train()
    if compiled:
        compile_blocks(network)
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


def _prepare(make_step, *arguments):
    _contender[:] = make_step(*arguments)
    _take_step()


def _take_step():
    seconds(_contender[0])


def _peak_gib():
    """The device's, or else the process's."""
    status = Path("/proc/self/status").read_text()
    return (_contender[1]() or 1024 * int(status.partition("VmHWM:")[2].split()[0])) / 2**30


@contextlib.contextmanager
def contender(*arguments):
    """Yields a way to call functions in a process that is ready to step."""
    with own_process() as process:
        process.submit(_prepare, *arguments).result()
        yield lambda function: process.submit(function).result()


def step(options):
    """A step of AdamW on L1 with a batch of 2, beside the faster of PyTorch's two layouts."""
    for name in options.networks or PATCHES:
        patches, rows = random_patches(name), []
        given = name, patches, options.precision
        with contender(our_step, *given) as ours:
            for channels_last in (False, True):
                with contender(their_step, *given, channels_last) as theirs:
                    sides = {side: functools.partial(side, _take_step) for side in (ours, theirs)}
                    times = race(sides, warm=True)
                    rows.append(
                        {
                            "Network": name,
                            "Patch": f"{patches.shape[1]}²",
                            "Ours, s": times[ours],
                            "PyTorch, s": times[theirs],
                            "Ratio": times[theirs] / times[ours],
                            "Ours, GiB": ours(_peak_gib),
                            "PyTorch, GiB": theirs(_peak_gib),
                        }
                    )
        yield min(rows, key=lambda row: row["PyTorch, s"])
