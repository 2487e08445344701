"""Runs a recipe from end to end."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.data.sources import Catalog
from dn50_jax.recipe import Recipe, Run
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.sharding import data_mesh
from dn50_jax.training.loop import Job, Loop
from dn50_jax.training.preflight import check
from dn50_jax.training.scaling import for_devices, in_steps
from dn50_jax.training.workdir import claim
from dn50_jax.weights.file_format import Weights, save_weights
from dn50_jax.weights.loading import EXPORT_NAME


def dry_run(recipe: Recipe, catalog: Catalog) -> list[str]:
    """Checks the recipe by abstract evaluation, and returns its plan."""
    mesh = data_mesh()
    return check(_fitted(recipe, catalog, mesh.size), catalog, mesh, trace=True)


def train(recipe: Recipe, catalog: Catalog, workdir: Path) -> Path:
    """Trains, or resumes, every run, and returns the exported file."""
    enable_compilation_cache()
    mesh = data_mesh()
    recipe = _fitted(recipe, catalog, mesh.size)
    plan = check(recipe, catalog, mesh, trace=False)
    with claim(workdir, recipe, catalog.fingerprint()), _stop_on_signals() as stop:
        for line in plan:
            log.info("%s", line)
        job = Job(recipe, catalog, workdir, mesh, stop)
        for run in recipe.runs:
            if not job.final_weights(run.name).exists():
                Loop(job, run).train()
        networks = {member.name: job.load(member.name) for member in recipe.inference.members}
        save_weights(Weights(networks, recipe.inference), workdir / EXPORT_NAME)
    return workdir / EXPORT_NAME


def _fitted(recipe: Recipe, catalog: Catalog, devices: int) -> Recipe:
    def fit(run: Run) -> Run:
        images = {image for pool in catalog.pools(run.data) for image in pool.images}
        return for_devices(in_steps(run, len(images)), devices)

    return dataclasses.replace(recipe, runs=tuple(map(fit, recipe.runs)))


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C ask for a save. A second Ctrl-C does not wait for it."""
    stop = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()

    def request_stop(number: int, frame: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    earlier = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
