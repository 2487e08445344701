"""A work directory belongs to one recipe, and to one process at a time."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dn50_jax import hosts
from dn50_jax.errors import UserError
from dn50_jax.files import as_path, exists, is_remote, remove_partial_files, write_atomically
from dn50_jax.plain_data import as_plain, from_plain, locations
from dn50_jax.recipe import Recipe, Run
from dn50_jax.training.default_weights import with_default_as
from dn50_jax.training.extension import added_steps, lengthened
from dn50_jax.training.lease import lease
from dn50_jax.weights.loading import EXPORT_NAME

CONFIG_NAME, CHOICE_NAME = "config.json", "chosen.json"
FINAL_NAME, LAST_NAME = "final.safetensors", "last.safetensors"
CONFIG_VERSION = 2
# These do not change what is learnt, so they may differ when a run resumes.
FREE_FIELDS = {
    "log_every",
    "validate_every",
    "checkpoint_every",
    "keep_checkpoints",
    "profile_steps",
    "remat",
    "accumulation",
    "shard_state",
    # These two are compared through the steps and `Phase.pace` that they lead to.
    "budget",
    "fewer_steps",
}
RESULTS = ("runs/*/checkpoints/*", "runs/*/*.safetensors", EXPORT_NAME)


def run_folder(workdir: Path, run_name: str) -> Path:
    return workdir / "runs" / run_name


def devices_at_first(workdir: Path) -> int | None:
    """The number of devices that training began on, or None if it has not begun."""
    path = workdir / CONFIG_NAME
    return _read(path).get("devices") if exists(path) and _has_results(workdir) else None


def recipe_at_first(workdir: Path) -> Recipe | None:
    """The recipe as it was fitted to the devices that training began on, or None if it has not."""
    path = workdir / CONFIG_NAME
    if not (exists(path) and _has_results(workdir)):
        return None
    return _stored_recipe(path)


@contextlib.contextmanager
def claim(
    workdir: Path, recipe: Recipe, fingerprints: dict[str, str], devices: int
) -> Iterator[None]:
    """Locks the work directory, checks that it holds the same work, and stores the recipe."""
    path = workdir / CONFIG_NAME
    fingerprints = fingerprints | {"weights": hosts.together(lambda: _weights_fingerprint(recipe))}
    facts = {"format_version": CONFIG_VERSION, "recipe": as_plain(recipe), "devices": devices}
    resolved = json.dumps(facts | fingerprints, indent=1).encode()

    def take() -> None:
        _lock(workdir, held)
        if not _has_results(workdir):
            _start_afresh(path)
        elif exists(path):
            _carry_on(path, recipe, fingerprints)
        else:
            raise UserError(
                f"{workdir} holds weights, but no {CONFIG_NAME} to say what they are from; "
                "put that back, or use another --workdir"
            )
        write_atomically(path, resolved)

    def confirm() -> None:
        if not exists(path):
            raise UserError(f"the hosts do not share {workdir}; use a bucket or a shared disk")
        if path.read_bytes() != resolved:
            raise UserError("the hosts have different recipes or images; give them all the same")

    with contextlib.ExitStack() as held:
        hosts.on_leader(take)
        hosts.together(confirm)
        yield


def _lock(workdir: Path, held: contextlib.ExitStack) -> None:
    try:
        if is_remote(workdir):
            held.enter_context(lease(workdir / ".lock"))
        else:
            workdir.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(workdir / ".lock", blocking=False))
            for folder in (workdir, *workdir.glob("runs/*")):
                remove_partial_files(folder)
    except filelock.Timeout, BlockingIOError:
        raise UserError(
            f"another process is training in {workdir}; use another --workdir"
        ) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        stored = None
    if not (isinstance(stored, dict) and "recipe" in stored):
        raise UserError(f"{path} is not a training run's config; use another --workdir")
    if stored.get("format_version", 1) > CONFIG_VERSION:
        raise UserError(f"{path} has a newer format; upgrade dn50_jax")
    return stored


def _stored_recipe(path: Path) -> Recipe:
    recipe = from_plain(Recipe, _read(path)["recipe"], str(path))
    # Only releases up to 0.3 stored the name `default`, and their default is now called `fast`.
    return with_default_as(recipe, lambda *_: "fast")


def _has_results(workdir: Path) -> bool:
    """Whether any weights or checkpoints are saved. Until they are, the recipe may still change.

    So a run whose first step ran out of memory can be started again with other settings.
    """
    return any(any(workdir.glob(pattern)) for pattern in RESULTS)


def _weights_fingerprint(recipe: Recipe) -> str:
    """A hash of the user's own starting weights. Bundled and published ones are left out."""
    digest, runs = hashlib.sha256(), {run.name for run in recipe.runs}
    for name in (name for run in recipe.runs for name in run.starts if name not in runs):
        path = as_path(recipe.weights_of(name))
        path = path / EXPORT_NAME if path.is_dir() else path
        digest.update(path.read_bytes() if exists(path) else b"")
    return digest.hexdigest()[:16]


def _start_afresh(path: Path) -> None:
    if exists(path):
        # This raises if it is another program's config.json, which must not be replaced.
        _read(path)
    for choice in path.parent.glob(f"runs/*/{CHOICE_NAME}"):
        choice.unlink()


def _carry_on(path: Path, recipe: Recipe, fingerprints: dict[str, str]) -> None:
    """Refuses a recipe or inputs that differ from the stored ones, and reopens extended runs."""
    workdir, stored = path.parent, _read(path)
    before = _stored_recipe(path)
    added = added_steps(before, recipe)
    # Version 1 had no `correct_clipping`. Its runs keep the behaviour that they began with.
    free = FREE_FIELDS | (set() if "format_version" in stored else {"correct_clipping"})
    _check_same_recipe(workdir, _leaves(lengthened(before, added), free), _leaves(recipe, free))
    _check_same_inputs(path, stored, fingerprints)
    grown = [run for run in before.runs if run.name in added]
    _reopen([run for run in grown if exists(run_folder(workdir, run.name) / FINAL_NAME)], workdir)


def _check_same_recipe(workdir: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    for field in before | now:
        if before.get(field) != now.get(field):
            hint = " (--extend STEPS is what adds to a run)" if field.endswith(".steps") else ""
            raise UserError(
                f"{workdir} was trained with {field} = {before.get(field)}, "
                f"not {now.get(field)}; restore that{hint}, or use another --workdir"
            )


def _check_same_inputs(path: Path, stored: dict[str, Any], fingerprints: dict[str, str]) -> None:
    changed = [entry for entry, value in fingerprints.items() if stored.get(entry, value) != value]
    if changed:
        other = "starting weights" if changed == ["weights"] else "images"
        if "format_version" not in stored:
            other += ", or with test or noisy ones that --dry-run now lists as left out"
        raise UserError(
            f"{path.parent} was trained with other {other}; use another --workdir, or remove "
            f"{' and '.join(map(json.dumps, changed))} from {path.name} to carry on with these"
        )


def _reopen(finished: list[Run], workdir: Path) -> None:
    """Renames the final weights of finished runs, which makes those runs resume."""
    for run in finished:
        if not any(run_folder(workdir, run.name).glob("checkpoints/*")):
            raise UserError(
                f"run {run.name} has no checkpoint left to extend; in another --workdir, "
                f"use --config.{run.name}.start={run_folder(workdir, run.name) / FINAL_NAME}"
            )
    for run in finished:
        final = run_folder(workdir, run.name) / FINAL_NAME
        final.replace(final.with_name(f"final-{run.steps}.safetensors"))


def _leaves(recipe: Recipe, free: set[str]) -> dict[str, Any]:
    return {
        ".".join(map(str, location)): value
        for location, value in locations(as_plain(recipe))
        if not isinstance(value, dict | list) and location[-1] not in free
    }
