"""Settles all that a recipe leaves to the data and the hardware, and describes the outcome."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dn50_jax import hosts
from dn50_jax.data.pipeline import large_enough
from dn50_jax.data.sources import Catalog
from dn50_jax.memory import GIB
from dn50_jax.memory.targets import Target
from dn50_jax.models import architecture_of
from dn50_jax.ops import verdicts
from dn50_jax.ops.forms import kernels_override
from dn50_jax.plain_data import record
from dn50_jax.recipe import Phase, Recipe, Run
from dn50_jax.sharding import data_mesh
from dn50_jax.training.arithmetic import Arithmetic, within_budget
from dn50_jax.training.extension import extended
from dn50_jax.training.fitting import Fitter
from dn50_jax.training.measurements import Fit, Measurements
from dn50_jax.training.parameters import Parameters
from dn50_jax.training.preflight import check
from dn50_jax.training.scaling import for_devices, in_steps, with_even_batches
from dn50_jax.training.starting import with_best_starts
from dn50_jax.training.tracing import program_key, stepper_for

# DIV2K and LSDIR together, which is an epoch where no data is given.
CHALLENGE_IMAGES = 85_791


@record
class Begun:
    """What a work directory says of work that has begun."""

    recipe: Recipe
    devices: int | None
    measurements: Measurements


class Plan:
    def __init__(
        self,
        asked: Recipe,
        catalog: Catalog | None,
        target: Target,
        begun: Begun | None = None,
        *,
        is_dry: bool,
    ) -> None:
        asked = with_best_starts(asked, catalog, begun.recipe if begun else None)
        self._asked, self._catalog, self._target = asked, catalog, target
        self.mesh, self._configs = data_mesh(target.devices), check(asked, catalog, is_dry=is_dry)
        self.measurements = begun.measurements if begun else Measurements()
        self._arithmetic = Arithmetic(self._configs, self.measurements.arithmetic)
        self._fits: dict[str, list[Fit]] = {}

        # The work directory holds the recipe as it was fitted to the devices that it began on.
        self.first_devices = (begun and begun.devices) or self.mesh.size
        earlier = {run.name: run for run in begun.recipe.runs} if begun else {}
        runs = tuple(self._settled(run, earlier.get(run.name)) for run in asked.runs)
        self.stored = extended(within_budget(replace(asked, runs=runs), self._arithmetic))
        runs = tuple(with_even_batches(run, self.mesh.size) for run in self.stored.runs)
        self.recipe = replace(self.stored, runs=runs)
        self.steppers = {
            run.name: stepper_for(run, self._configs[run.name], target.backend, self.mesh)
            for run in runs
        }
        # Runs that differ only in their data and schedule share one traced and compiled step.
        steps: dict[str, Any] = {}
        for name, stepper in self.steppers.items():
            key = program_key(stepper.run, self._configs[name])
            stepper.step = steps.setdefault(key, stepper.step)

    def choose_kernels(self) -> None:
        """A run keeps its fused kernels for as long as its GPUs and software stay the same."""
        setups = sorted({setup or "" for setup in hosts.gather(verdicts.setup())})
        if not all(setups) or kernels_override() is not None:
            return
        chosen = self.measurements.kernels
        for name, stepper in self.steppers.items():
            if (key := " ".join([name, *setups])) not in chosen:
                proven = verdicts.proven_kernels(stepper.network, training=True)
                chosen[key] = verdicts.common_to_all_hosts(proven)
            stepper.network.set_mode(kernels=chosen[key])

    def fit_memory(self) -> Iterator[str]:
        """Gives every phase its settings, and yields a complaint for each that cannot fit."""
        fitter = Fitter(self._target, self.measurements.memory)
        for name, stepper in self.steppers.items():
            fits = self._fits[name] = []
            for phase in stepper.run.phases:
                fits.append(fit := fitter.fit(stepper, phase))
                if not fitter.holds(fit):
                    yield fitter.refusal(stepper.run, phase, fit)
            stepper.memory = [fit.settings for fit in fits]

    def describe(self) -> list[str]:
        lines = [
            f"pretrained {p.name}: {architecture_of(self._configs[p.name])}, from {p.weights}"
            for p in self.recipe.pretrained
        ]
        for asked, run in zip(self._asked.runs, self.recipe.runs, strict=True):
            lines.append(self._run_line(run))
            for index, phase in enumerate(run.phases):
                batch = asked.phases[min(index, len(asked.phases) - 1)].batch
                lines.append(self._phase_line(run, phase, batch))
                lines += map(_memory_line, self._fits.get(run.name, [])[index : index + 1])
        if self.recipe.runs:
            total = sum(map(self._arithmetic.of_run, self.recipe.runs))
            lines.append(f"arithmetic: {total:.3g} FLOP in all")
        if self._fits and (memory := self._target.memory):
            lines.append(f"memory: JAX may use {memory / GIB:.1f} GiB on each {self._target.name}")
        if self._catalog is None:
            return [*lines, f"data: none given, so an epoch counts {CHALLENGE_IMAGES:,} images"]
        return [*lines, *self._catalog.describe([run.data for run in self.recipe.runs])]

    def _settled(self, run: Run, begun: Run | None) -> Run:
        if run.precision == "auto":
            fastest = "bfloat16" if self._target.has_fast_bfloat16 else "float32"
            run = replace(run, precision=begun.precision if begun else fastest)  # type: ignore[arg-type]
        images = CHALLENGE_IMAGES
        if self._catalog:
            images = len({image for pool in self._catalog.pools(run.data) for image in pool.images})
        return for_devices(
            in_steps(run, images), self.first_devices, self._asked.fewer_steps, begun
        )

    def _run_line(self, run: Run) -> str:
        shapes = self.steppers[run.name].shapes
        return (
            f"run {run.name}: {architecture_of(self._configs[run.name])}, "
            f"{_count(shapes.result):,} parameters ({_count(shapes.trainable):,} train), "
            f"from {run.start or ' + '.join(run.parts.values()) or 'scratch'}, "
            f"{run.optimizer.name} at {run.schedule.rate:.3g}, {run.precision}, "
            f"{self._arithmetic.of_run(run):.3g} FLOP"
        )

    def _phase_line(self, run: Run, phase: Phase, asked_batch: int) -> str:
        sizes, devices = " or ".join(f"{patch}²" for patch in phase.patches), self.mesh.size
        notes = [f"{phase.batch // devices} per device on {devices}"]
        notes += [f"grown from {asked_batch}"] * (phase.batch > asked_batch)
        notes += [f"warming up to {math.sqrt(phase.pace):.3g} times the rate"] * (phase.pace != 1)
        line = f"  {phase.steps:,} steps of {phase.batch} × {sizes} ({', '.join(notes)})"
        return "; ".join([line, *self._data_notes(run, phase)])

    def _data_notes(self, run: Run, phase: Phase) -> Iterator[str]:
        data = run.data
        if self._catalog:
            pools = large_enough(self._catalog.pools(data), min(phase.patches), data.augment)
            total = sum(pool.weight for pool in pools)
            yield from (
                f"{p.label}: {len(p.images):,} images, {p.weight / total:.0%}" for p in pools
            )
        yield from (f"{source.name} to be selected" for source in data.sources if source.selection)
        if data.hardest:
            yield f"the hardest {data.hardest:.0%} of patches"


def _memory_line(fit: Fit) -> str:
    return (
        f"    remat={fit.remat}, accumulation={fit.accumulation}: "
        f"peak {fit.peak / GIB:.2f} GiB, {'compiled' if fit.is_compiled else 'estimated'}"
    )


def _count(parameters: Parameters) -> int:
    return sum(math.prod(value.shape) for value in parameters.values())
