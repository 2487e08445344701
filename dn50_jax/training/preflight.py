"""Checks every run and phase before step 0."""

from dn50_jax.console import log
from dn50_jax.data.pipeline import large_enough
from dn50_jax.data.sources import Catalog
from dn50_jax.errors import UserError
from dn50_jax.metrics import SSIM_WINDOW
from dn50_jax.models import Config, Network, architecture_of
from dn50_jax.recipe import Recipe, Run
from dn50_jax.training.growth import can_grow
from dn50_jax.training.job import config_of
from dn50_jax.training.losses.perceptual import load_classifier
from dn50_jax.weights.loading import is_at_hand, load_weights
from dn50_jax.weights.state_dict import added_biases, torch_shapes


def check(recipe: Recipe, catalog: Catalog | None, *, is_dry: bool) -> dict[str, Config]:
    """Checks a recipe, and returns each network's config by name.

    Unless this is a dry run, it also downloads all that training will need.
    """
    known: dict[str, Config] = {}
    for given in recipe.pretrained:
        if is_dry and not is_at_hand(given.weights):
            log.warning("%s is not here yet, so its usual sizes are assumed", given.weights)
            known[given.name] = config_of(given.model)
        else:
            known[given.name] = _config_in(given.weights)
    for run in recipe.runs:
        for name in filter(None, (run.start, *run.parts.values())):
            known[name] = known.get(name) or _config_in(name)
        config = config_of(run.model) if run.model else known[f"{run.start}"]
        _check_starts(run, config.declare(), known)
        for patch in sorted({patch for phase in run.phases for patch in phase.patches}):
            _check_patch(run, config, patch)
        if catalog:
            _check_data(run, catalog)
        if catalog and not is_dry:
            _fetch_models(run, catalog)
        known[run.name] = config
    return known


def _check_data(run: Run, catalog: Catalog) -> None:
    # This raises if a source has no image as large as the patch.
    large_enough(catalog.pools(run.data), run.largest_patch, run.data.augment)
    if run.may_stop_early and not catalog.held_out(run.data):
        log.warning("run %s cannot stop early, with no images to validate on", run.name)


def _config_in(weights: str) -> Config:
    return load_weights(weights).only(weights).network.config


def _check_starts(run: Run, network: Network, known: dict[str, Config]) -> None:
    starts = [(network, run.start)] if run.start and not run.grow else []
    if run.start and run.grow and not can_grow(known[run.start], network.config):
        raise UserError(f"run {run.name} cannot grow from {run.start}, which is {known[run.start]}")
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


def _check_patch(run: Run, config: Config, patch: int) -> None:
    if patch % config.size_multiple or patch < config.min_size:
        raise UserError(
            f"run {run.name}: a patch of {patch} does not suit {architecture_of(config)}; "
            f"use a multiple of {config.size_multiple}, from {config.min_size} up"
        )
    if patch < SSIM_WINDOW and any(loss.kind.endswith("ssim") for loss in run.losses):
        raise UserError(f"run {run.name}: the SSIM loss needs patches of {SSIM_WINDOW} or more")
