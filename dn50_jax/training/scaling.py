"""Fits a recipe to where it runs: down to demo scale, and up to the number of devices."""

import math
from dataclasses import replace

from dn50_jax.recipe import Phase, Recipe, Run

DEMO_PATCH, DEMO_BATCH, DEMO_STEPS = 48, 8, 600
# So few steps need a far higher rate than a published schedule has.
DEMO_RATE = 4e-3


def at_demo_scale(recipe: Recipe) -> Recipe:
    """The same runs and losses with tiny networks, one shape of batch and few steps."""
    shrinkage = DEMO_STEPS / max(1, sum(run.steps for run in recipe.runs))
    speedup = DEMO_RATE / max((run.schedule.rate for run in recipe.runs), default=1)

    def shrink(run: Run) -> Run:
        steps = (max(1, round(phase.steps * shrinkage)) for phase in run.phases)
        return replace(
            run,
            model=replace(run.model, preset="tiny"),
            phases=tuple(Phase(DEMO_PATCH, DEMO_BATCH, count) for count in steps),
            schedule=replace(run.schedule, rate=run.schedule.rate * speedup),
            # Five photographs do not hold every colour.
            data=replace(run.data, augment=replace(run.data.augment, recolor=0.5)),
            precision="float32",
            remat=False,
        )

    runs = tuple(map(shrink, recipe.runs))
    return replace(recipe, runs=runs, log_every=20, validate_every=100, checkpoint_every=100)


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
