"""Fits a recipe to where it runs: to demo scale, to its data and to the number of devices."""

import math
from dataclasses import replace

from dn50_jax.recipe import Noise, Phase, Recipe, Run, Schedule

DEMO_PATCH, DEMO_BATCH, DEMO_STEPS = 48, 8, 600
# So few steps need a far higher rate than a published schedule has.
DEMO_RATE = 4e-3
# The images in an epoch, which sets only the proportions of the phases.
DEMO_EPOCH = 1000


def at_demo_scale(recipe: Recipe) -> Recipe:
    """The same runs and losses with tiny networks, one shape of batch and few steps."""
    own = [in_steps(run, DEMO_EPOCH) for run in recipe.runs]
    steps = max((run.steps for run in own), default=1)
    rate = max((run.schedule.rate for run in own), default=1)
    # Published weights learnt unclipped noise, and so do their stand-ins.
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
    # A run that starts afresh needs the full rate. One that carries on keeps its share of it.
    speedups: dict[str | None, float] = {}
    for run in runs:
        speedups[run.name] = speedups.get(run.start, DEMO_RATE / run.schedule.rate)

    def shrink(run: Run) -> Run:
        steps = (max(1, round(phase.steps * shrinkage)) for phase in run.phases)
        return replace(
            run,
            model=replace(run.model, preset="tiny"),
            phases=tuple(Phase(DEMO_PATCH, DEMO_BATCH, count) for count in steps),
            schedule=replace(run.schedule, rate=run.schedule.rate * speedups[run.name]),
            # Five photographs do not hold every colour.
            data=replace(run.data, augment=replace(run.data.augment, recolor=0.5)),
            precision="float32",
            remat=False,
        )

    often = {"log_every": 20, "validate_every": 100, "checkpoint_every": 100}
    return Recipe(tuple(map(shrink, runs)), recipe.inference, (), recipe.seed, **often)


def in_steps(run: Run, images: int) -> Run:
    """Turns epochs into steps."""
    phases = (
        Phase(
            phase.patch, phase.batch, phase.steps or math.ceil(phase.epochs * images / phase.batch)
        )
        for phase in run.phases
    )
    return replace(run, phases=tuple(phases))


def for_devices(run: Run, devices: int) -> Run:
    """Rounds each batch up to a multiple of the devices, and keeps the number of patches seen.

    The rate grows by the square root of the factor by which the run's steps fall.
    """

    def fit(phase: Phase) -> Phase:
        batch = phase.batch + -phase.batch % devices
        return Phase(phase.patch, batch, math.ceil(phase.steps * phase.batch / batch))

    fitted = replace(run, phases=tuple(map(fit, run.phases)))
    rate = run.schedule.rate * math.sqrt(run.steps / fitted.steps)
    return replace(fitted, schedule=replace(run.schedule, rate=rate))
