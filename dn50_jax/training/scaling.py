"""Adapts a recipe to demo scale, to the size of its data and to the number of devices."""

import math
from dataclasses import replace
from typing import Any

from dn50_jax.recipe import Data, Noise, Phase, Recipe, Run, Schedule, Supervised

DEMO_PATCH, DEMO_BATCH, DEMO_STEPS = 48, 8, 600
# So few steps need a far higher learning rate than a published schedule has. Lion's updates are
# larger, so its learning rate is lower.
DEMO_RATE, DEMO_LION_RATE = 4e-3, 1e-3
DEMO_WARMUP, DEMO_DISCRIMINATOR_WIDTH = 0.1, 4
# The number of images in an epoch. It affects only the relative lengths of the phases.
DEMO_EPOCH = 1000


def at_demo_scale(recipe: Recipe) -> Recipe:
    """The same runs and losses, with tiny networks, one batch shape and few steps."""
    own = [in_steps(run, DEMO_EPOCH) for run in recipe.runs]
    steps = max((run.steps for run in own), default=1)
    rate = max((run.schedule.rate for run in own), default=1)
    # Pretrained weights are replaced by tiny networks, trained like them on unclipped noise.
    stand_ins = [
        Run(
            given.name,
            given.model,
            (Phase(1, 1, steps),),
            Schedule(rate),
            noise=Noise(clipped=False),
        )
        for given in recipe.pretrained
    ]
    runs = [*stand_ins, *own]
    shrinkage = DEMO_STEPS / sum(run.steps for run in runs)
    # A run from scratch gets the demo's learning rate. One that continues from another is scaled by
    # the same factor as that one.
    speedups: dict[str | None, float] = {}
    for run in runs:
        full_rate = DEMO_LION_RATE if run.optimizer.name == "lion" else DEMO_RATE
        speedups[run.name] = speedups.get(run.start, full_rate / run.schedule.rate)

    def shrink(run: Run) -> Run:
        steps = (max(1, round(phase.steps * shrinkage)) for phase in run.phases)
        objective, schedule = run.objective, run.schedule
        # Without a warm-up or a decay, the demo's learning rate can make a network diverge.
        if run.start is None and schedule.decay == "constant":
            schedule = replace(schedule, decay="cosine", warmup=max(schedule.warmup, DEMO_WARMUP))
        return replace(
            run,
            model=run.model and replace(run.model, preset="tiny"),
            phases=tuple(Phase(DEMO_PATCH, DEMO_BATCH, count) for count in steps),
            schedule=replace(schedule, rate=schedule.rate * speedups[run.name]),
            data=_demo_data(run.data),
            objective=_demo_losses(objective) if isinstance(objective, Supervised) else objective,
            precision="auto",
            remat=None,
        )

    often: dict[str, Any] = {"log_every": 20, "validate_every": 100, "checkpoint_every": 100}
    return Recipe(tuple(map(shrink, runs)), recipe.inference, (), recipe.seed, **often)


def left_out_of_demo(recipe: Recipe) -> list[str]:
    """The parts of a recipe that a demo leaves out, because they need a download."""
    losses = {f"the {x.kind} loss" for run in recipe.runs for x in run.losses if x.is_perceptual}
    selects = any(source.selection for run in recipe.runs for source in run.data.sources)
    return sorted(losses) + ["the selection of images"] * selects


def _demo_data(data: Data) -> Data:
    """Adapts a run's data to the demo's photographs.

    They are clean, too few to be used as whole images, and lack some colours.
    """
    return replace(
        data,
        sources=tuple(replace(source, selection=None) for source in data.sources),
        augment=replace(data.augment, recolor=0.5, whole=False),
        holds="clean",
    )


def _demo_losses(objective: Supervised) -> Supervised:
    sums = (tuple(loss for loss in sum_ if not loss.is_perceptual) for sum_ in objective.losses)
    adversary = objective.adversary and replace(objective.adversary, width=DEMO_DISCRIMINATOR_WIDTH)
    return replace(
        objective, losses=tuple(filter(None, sums)) or Supervised.losses, adversary=adversary
    )


def in_steps(run: Run, images: int) -> Run:
    """Turns epochs into steps."""

    def counted(phase: Phase) -> Phase:
        steps = phase.steps or math.ceil(phase.epochs * images / phase.batch)
        return replace(phase, steps=steps, epochs=0.0)

    return replace(run, phases=tuple(map(counted, run.phases)))


def for_devices(run: Run, devices: int, fewer_steps: bool = False, begun: Run | None = None) -> Run:
    """Rounds each batch size up to a multiple of the number of devices.

    The steps and the learning rate stay as they are. With `fewer_steps`, each phase instead keeps
    its total number of patches, and its place on the schedule. `begun` is the run as it is stored
    in a work directory.
    """
    grown = with_even_batches(run, devices)
    counts = [
        math.ceil(old.steps * old.batch / new.batch)
        for old, new in zip(run.phases, grown.phases, strict=True)
    ]
    pairs = list(zip(grown.phases, counts, strict=True))
    # Version 1 work directories always took fewer steps, with one learning rate for the run.
    old_rate = run.schedule.rate * math.sqrt(run.steps / sum(counts))
    if begun and begun.schedule.rate == old_rate != run.schedule.rate:
        phases = tuple(replace(phase, steps=steps) for phase, steps in pairs)
        return replace(run, phases=phases, schedule=replace(run.schedule, rate=old_rate))
    if not fewer_steps:
        return grown
    phases = tuple(replace(p, steps=steps, pace=p.pace * p.steps / steps) for p, steps in pairs)
    return replace(run, phases=phases)


def with_even_batches(run: Run, devices: int) -> Run:
    phases = (replace(phase, batch=phase.batch + -phase.batch % devices) for phase in run.phases)
    return replace(run, phases=tuple(phases))
