"""Runs a recipe from end to end."""

from pathlib import Path
from typing import Any

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.data.sources import Catalog
from dn50_jax.errors import UserError
from dn50_jax.memory.targets import named_target, this_hardware
from dn50_jax.plain_data import as_plain, from_plain
from dn50_jax.recipe import Recipe
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.training.job import Job
from dn50_jax.training.loop import Loop
from dn50_jax.training.measurements import read_measurements, write_measurements
from dn50_jax.training.planning import Begun, Plan
from dn50_jax.training.stopping import stop_requests
from dn50_jax.training.workdir import claim, devices_at_first, recipe_at_first
from dn50_jax.weights.file_format import Weights, save_weights
from dn50_jax.weights.loading import EXPORT_NAME


def dry_run(recipe: Recipe, catalog: Catalog | None, target_name: str | None = None) -> list[str]:
    """The plan for this hardware, or for one device of the named kind. It downloads nothing."""
    target = named_target(target_name) if target_name else this_hardware()
    enable_compilation_cache()
    plan = Plan(recipe, catalog, target, is_dry=True)
    for complaint in plan.fit_memory():
        if target_name or target.backend != "cpu":
            raise UserError(complaint)
        # A recipe is often checked on a small machine, to be trained on another.
        log.warning("%s; --target plans for an accelerator", complaint)
    return plan.describe()


def train(recipe: Recipe, catalog: Catalog, workdir: Path) -> Path:
    """Trains, or resumes, every run, and returns the exported file. Every host must call it."""
    enable_compilation_cache()
    target, exported = this_hardware(), workdir / EXPORT_NAME
    begun = hosts.ask_leader(lambda: _begun(workdir))
    begun = begun and from_plain(Begun, begun, str(workdir))
    plan = hosts.together(lambda: Plan(recipe, catalog, target, begun, is_dry=False))
    with claim(workdir, plan.stored, catalog.fingerprints(), plan.first_devices):
        plan.choose_kernels()
        if complaint := next(plan.fit_memory(), None):
            raise UserError(complaint)
        for line in plan.describe():
            log.info("%s", line)
        hosts.on_leader(lambda: write_measurements(workdir, plan.measurements))
        with stop_requests() as must_stop:
            job = Job(plan.recipe, catalog, workdir, plan.mesh, must_stop, plan.steppers)
            for run in plan.recipe.runs:
                if not hosts.ask_leader(job.final_weights(run.name).exists):
                    Loop(job, run).train()
            hosts.on_leader(lambda: save_weights(_planned_weights(job), exported))
    return exported


def _begun(workdir: Path) -> Any:
    """As plain data, which the leader can send to the other hosts."""
    recipe = recipe_at_first(workdir)
    return recipe and as_plain(Begun(recipe, devices_at_first(workdir), read_measurements(workdir)))


def _planned_weights(job: Job) -> Weights:
    plan = job.recipe.inference
    return Weights({member.name: job.load(member.name) for member in plan.members}, plan)
