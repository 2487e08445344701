"""Checks every run and phase before step 0, and describes what will happen."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from dn50_jax.data.pipeline import large_enough
from dn50_jax.data.sources import Catalog
from dn50_jax.errors import UserError
from dn50_jax.layers.blueprint import take_apart
from dn50_jax.metrics import SSIM_WINDOW
from dn50_jax.models import Config, architecture_of, configure
from dn50_jax.recipe import Recipe, Run
from dn50_jax.training.step import Stepper
from dn50_jax.weights.loading import load_weights
from dn50_jax.weights.state_dict import added_biases, torch_shapes


def config_of(run: Run) -> Config:
    return configure(run.model.architecture, run.model.preset, run.model.sizes)


def check(recipe: Recipe, catalog: Catalog, mesh: Mesh, *, trace: bool) -> list[str]:
    """The plan, line by line. With `trace`, each phase's step is also evaluated abstractly."""
    lines: list[str] = []
    for given in recipe.pretrained:
        config = load_weights(given.weights).only(given.name).network.config
        lines.append(f"pretrained {given.name}: {architecture_of(config)}, from {given.weights}")
    for index, run in enumerate(recipe.runs):
        _check_start(run, recipe, recipe.runs[:index])
        lines += _check_run(run, catalog, mesh, trace=trace)
    return [*lines, f"validation: {len(catalog.validation)} images held out"]


def _check_start(run: Run, recipe: Recipe, earlier: tuple[Run, ...]) -> None:
    if run.start is None:
        return
    source = next((config_of(other) for other in earlier if other.name == run.start), None)
    source = source or load_weights(recipe.weights_of(run.start)).only(run.start).network.config
    before, after = source.declare(), config_of(run).declare()
    if torch_shapes(before) | added_biases(before, after) != torch_shapes(after):
        raise UserError(f"run {run.name} cannot start from {run.start}, which is {source}")


def _check_run(run: Run, catalog: Catalog, mesh: Mesh, *, trace: bool) -> Iterator[str]:
    config = config_of(run)
    network = config.declare()
    stepper = Stepper(run, network, mesh)
    _, shapes = take_apart(network)
    sizes = {name: math.prod(shape.shape) for name, shape in shapes.items()}
    yield (
        f"run {run.name}: {run.model.architecture}, {sum(sizes.values()):,} parameters "
        f"({sum(sizes[name] for name in stepper.trainable_names):,} train), "
        f"from {run.start or 'scratch'}, {run.optimizer.name} at {run.schedule.rate:.3g}"
    )
    for phase in run.phases:
        if phase.patch % config.size_multiple or phase.patch < config.min_size:
            raise UserError(
                f"run {run.name}: a patch of {phase.patch} does not suit {run.model.architecture}; "
                f"use a multiple of {config.size_multiple}, from {config.min_size} up"
            )
        kinds = {loss.kind for losses in run.objective.losses for loss in losses}
        if "ssim" in kinds and phase.patch < SSIM_WINDOW:
            raise UserError(f"run {run.name}: the SSIM loss needs patches of {SSIM_WINDOW} or more")
        pools = large_enough(catalog.pools(run.data), phase.patch)
        if trace:
            batch = jax.ShapeDtypeStruct((phase.batch, phase.patch, phase.patch, 3), np.uint8)
            state = jax.eval_shape(stepper.new_state, shapes)
            jax.eval_shape(stepper.step, state, batch, stepper.controls(0, 0))
        total = sum(pool.weight for pool in pools)
        data = (f"{p.label}: {len(p.images):,} images, {p.weight / total:.0%}" for p in pools)
        yield (
            f"  {phase.steps:,} steps of {phase.batch} × {phase.patch}² "
            f"({phase.batch // mesh.size} per device on {mesh.size}); {'; '.join(data)}"
        )
