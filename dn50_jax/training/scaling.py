"""Fits a recipe to where it runs: to demo scale, to its data and to the number of devices."""

import math
from dataclasses import replace

from dn50_jax.recipe import Data, Noise, Phase, Recipe, Run, Schedule, Supervised

DEMO_PATCH, DEMO_BATCH, DEMO_STEPS = 48, 8, 600
# So few steps need a far higher rate than a published schedule has. Lion's updates are larger.
DEMO_RATE, DEMO_LION_RATE = 4e-3, 1e-3
DEMO_WARMUP, DEMO_DISCRIMINATOR_WIDTH = 0.1, 4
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
        full_rate = DEMO_LION_RATE if run.optimizer.name == "lion" else DEMO_RATE
        speedups[run.name] = speedups.get(run.start, full_rate / run.schedule.rate)

    def shrink(run: Run) -> Run:
        steps = (max(1, round(phase.steps * shrinkage)) for phase in run.phases)
        objective, schedule = run.objective, run.schedule
        # Held from the first step to the last, the demo's rate can make a network diverge.
        if run.start is None and schedule.decay == "constant":
            schedule = replace(schedule, warmup=max(schedule.warmup, DEMO_WARMUP))
        return replace(
            run,
            model=run.model and replace(run.model, preset="tiny"),
            phases=tuple(Phase(DEMO_PATCH, DEMO_BATCH, count) for count in steps),
            schedule=replace(schedule, rate=schedule.rate * speedups[run.name]),
            data=_demo_data(run.data),
            objective=_demo_losses(objective) if isinstance(objective, Supervised) else objective,
            precision="float32",
            remat=False,
        )

    often = {"log_every": 20, "validate_every": 100, "checkpoint_every": 100}
    return Recipe(tuple(map(shrink, runs)), recipe.inference, (), recipe.seed, **often)


def left_out_of_demo(recipe: Recipe) -> list[str]:
    """What would need a download."""
    losses = {f"the {x.kind} loss" for run in recipe.runs for x in run.losses if x.is_perceptual}
    selects = any(source.selection for run in recipe.runs for source in run.data.sources)
    return sorted(losses) + ["the selection of images"] * selects


def _demo_data(data: Data) -> Data:
    """The photographs are clean, too few to be patches whole, and do not hold every colour."""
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


def for_devices(run: Run, devices: int) -> Run:
    """Rounds each batch up to a multiple of the devices, and keeps the number of patches seen.

    The rate grows by the square root of the factor by which the run's steps fall.
    """
    pairs = zip(run.phases, with_even_batches(run, devices).phases, strict=True)
    phases = (
        replace(new, steps=math.ceil(old.steps * old.batch / new.batch)) for old, new in pairs
    )
    fitted = replace(run, phases=tuple(phases))
    rate = run.schedule.rate * math.sqrt(run.steps / fitted.steps)
    return replace(fitted, schedule=replace(run.schedule, rate=rate))


def with_even_batches(run: Run, devices: int) -> Run:
    """For a run that was begun on other devices: its steps and rate stay as they were."""
    phases = (replace(phase, batch=phase.batch + -phase.batch % devices) for phase in run.phases)
    return replace(run, phases=tuple(phases))
