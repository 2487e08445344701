"""Checks every run and phase before step 0, and describes what will happen."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from dn50_jax.console import log
from dn50_jax.data.pipeline import Batch, large_enough
from dn50_jax.data.sources import Catalog
from dn50_jax.errors import UserError
from dn50_jax.layers.blueprint import Parameters
from dn50_jax.metrics import SSIM_WINDOW
from dn50_jax.models import Config, Network, architecture_of
from dn50_jax.models.vgg import VGGFeatures
from dn50_jax.recipe import Recipe, Run
from dn50_jax.training.job import config_of
from dn50_jax.training.losses.perceptual import load_classifier
from dn50_jax.training.step import Stepper
from dn50_jax.weights.loading import is_at_hand, load_weights
from dn50_jax.weights.state_dict import added_biases, torch_shapes


def check(recipe: Recipe, catalog: Catalog, mesh: Mesh, *, is_dry: bool) -> list[str]:
    """The plan, line by line.

    A dry run also evaluates each phase's step abstractly. A real one fetches all that it will need.
    """
    lines: list[str] = []
    known: dict[str, Config] = {}
    for given in recipe.pretrained:
        if is_dry and not is_at_hand(given.weights):
            log.warning("%s is not here yet, so its usual sizes are assumed", given.weights)
            config = config_of(given.model)
        else:
            config = _config_in(given.weights)
        known[given.name] = config
        lines.append(f"pretrained {given.name}: {architecture_of(config)}, from {given.weights}")
    for run in recipe.runs:
        for name in filter(None, (run.start, *run.parts.values())):
            known[name] = known.get(name) or _config_in(name)
        config = config_of(run.model) if run.model else known[f"{run.start}"]
        _check_starts(run, config.declare(), known)
        lines += _check_run(run, config, catalog, mesh, trace=is_dry)
        if run.may_stop_early and not catalog.validation:
            log.warning("run %s cannot stop early, with no images to validate on", run.name)
        if not is_dry:
            _fetch_models(run, catalog)
        known[run.name] = config
    return [*lines, f"validation: {len(catalog.validation)} images held out"]


def abstract_step(stepper: Stepper, batch: int, patch: int) -> tuple:
    """The shapes of a step's arguments."""
    run = stepper.run
    channels = 6 if run.data.holds == "pairs" else 3
    dtype = np.uint8 if run.data.holds == "clean" else np.uint16
    shapes = Batch(
        jax.ShapeDtypeStruct((batch, patch, patch, channels), dtype),  # type: ignore[arg-type]
        jax.ShapeDtypeStruct((batch,), np.float32),  # type: ignore[arg-type]
    )
    classifiers = {loss.kind: VGGFeatures() for loss in run.losses if loss.is_perceptual}
    return stepper.shapes, shapes, stepper.controls(0, 0), classifiers


def _trace(stepper: Stepper, batch: int, patch: int) -> None:
    jax.eval_shape(stepper.step, *abstract_step(stepper, batch, patch))


def _config_in(weights: str) -> Config:
    return load_weights(weights).only(weights).network.config


def _check_starts(run: Run, network: Network, known: dict[str, Config]) -> None:
    starts = [(network, run.start)] if run.start else []
    for attribute, name in run.parts.items():
        if not isinstance(part := getattr(network, attribute, None), Network):
            raise UserError(f"run {run.name}: its network has no part {attribute!r}")
        starts.append((part, name))
    for after, name in starts:
        before = known[name].declare()
        if torch_shapes(before) | added_biases(before, after) != torch_shapes(after):
            raise UserError(f"run {run.name} cannot start from {name}, which is {before.config}")


def _fetch_models(run: Run, catalog: Catalog) -> None:
    for loss in run.losses:
        if loss.is_perceptual:
            load_classifier(loss.kind)
    for source in run.data.sources:
        if source.selection:
            from dn50_jax.data import selection

            try:
                selection.check(catalog.images(source), source.selection)
            except UserError as error:
                raise UserError(f"{error}; or add --config.selection=None") from None


def _check_run(
    run: Run, config: Config, catalog: Catalog, mesh: Mesh, *, trace: bool
) -> Iterator[str]:
    stepper = Stepper(run, config.declare(), mesh)
    start = run.start or " + ".join(run.parts.values()) or "scratch"
    yield (
        f"run {run.name}: {architecture_of(config)}, {_count(stepper.shapes.result):,} parameters "
        f"({_count(stepper.shapes.trainable):,} train), "
        f"from {start}, {run.optimizer.name} at {run.schedule.rate:.3g}"
    )
    all_pools = catalog.pools(run.data)
    for phase in run.phases:
        for patch in sorted(phase.patches, reverse=True):
            _check_patch(run, config, patch)
            pools = large_enough(all_pools, patch, run.data.augment)
            if trace:
                _trace(stepper, phase.batch, patch)
        total = sum(pool.weight for pool in pools)
        data = [f"{p.label}: {len(p.images):,} images, {p.weight / total:.0%}" for p in pools]
        data += [f"{source.name} to be selected" for source in run.data.sources if source.selection]
        data += [f"the hardest {run.data.hardest:.0%} of patches"] if run.data.hardest else []
        sizes = " or ".join(f"{patch}²" for patch in phase.patches)
        yield (
            f"  {phase.steps:,} steps of {phase.batch} × {sizes} "
            f"({phase.batch // mesh.size} per device on {mesh.size}); {'; '.join(data)}"
        )


def _check_patch(run: Run, config: Config, patch: int) -> None:
    if patch % config.size_multiple or patch < config.min_size:
        raise UserError(
            f"run {run.name}: a patch of {patch} does not suit {architecture_of(config)}; "
            f"use a multiple of {config.size_multiple}, from {config.min_size} up"
        )
    if patch < SSIM_WINDOW and any(loss.kind.endswith("ssim") for loss in run.losses):
        raise UserError(f"run {run.name}: the SSIM loss needs patches of {SSIM_WINDOW} or more")


def _count(parameters: Parameters) -> int:
    return sum(math.prod(value.shape) for value in parameters.values())
