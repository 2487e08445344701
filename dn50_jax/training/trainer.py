"""Runs a recipe from end to end."""

import dataclasses
from pathlib import Path

import jax

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.data.sources import Catalog
from dn50_jax.recipe import Recipe, Run
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.sharding import data_mesh
from dn50_jax.training.job import Job
from dn50_jax.training.loop import Loop
from dn50_jax.training.preflight import check
from dn50_jax.training.scaling import for_devices, in_steps, with_even_batches
from dn50_jax.training.stopping import stop_requests
from dn50_jax.training.workdir import claim, devices_at_first
from dn50_jax.weights.file_format import Weights, save_weights
from dn50_jax.weights.loading import EXPORT_NAME


def dry_run(recipe: Recipe, catalog: Catalog) -> list[str]:
    """Checks the recipe by abstract evaluation, and returns its plan. It downloads nothing."""
    mesh = data_mesh(jax.devices())
    return check(_fitted(recipe, catalog, mesh.size), catalog, mesh, is_dry=True)


def train(recipe: Recipe, catalog: Catalog, workdir: Path) -> Path:
    """Trains, or resumes, every run, and returns the exported file. Every host must call it."""
    enable_compilation_cache()
    mesh, exported = data_mesh(jax.devices()), workdir / EXPORT_NAME
    devices = hosts.ask_leader(lambda: devices_at_first(workdir)) or mesh.size
    planned = hosts.together(lambda: _fitted(recipe, catalog, devices))
    runs = tuple(with_even_batches(run, mesh.size) for run in planned.runs)
    recipe = dataclasses.replace(planned, runs=runs)
    plan = hosts.together(lambda: check(recipe, catalog, mesh, is_dry=False))
    with claim(workdir, planned, catalog.fingerprints(), devices), stop_requests() as must_stop:
        for line in plan:
            log.info("%s", line)
        job = Job(recipe, catalog, workdir, mesh, must_stop)
        for run in recipe.runs:
            if not hosts.ask_leader(job.final_weights(run.name).exists):
                Loop(job, run).train()
        hosts.on_leader(lambda: save_weights(_planned_weights(job), exported))
    return exported


def _planned_weights(job: Job) -> Weights:
    plan = job.recipe.inference
    return Weights({member.name: job.load(member.name) for member in plan.members}, plan)


def _fitted(recipe: Recipe, catalog: Catalog, devices: int) -> Recipe:
    def fit(run: Run) -> Run:
        images = {image for pool in catalog.pools(run.data) for image in pool.images}
        return for_devices(in_steps(run, len(images)), devices)

    return dataclasses.replace(recipe, runs=tuple(map(fit, recipe.runs)))
