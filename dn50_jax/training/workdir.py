"""A work directory belongs to one recipe, and to one process at a time."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dn50_jax import hosts
from dn50_jax.errors import UserError
from dn50_jax.files import is_remote, remove_partial_files, write_atomically
from dn50_jax.plain_data import as_plain, from_plain, locations
from dn50_jax.recipe import Recipe
from dn50_jax.training.lease import lease
from dn50_jax.weights.loading import EXPORT_NAME

# These do not change what is learnt, so they may differ when a run resumes.
FREE_FIELDS = {
    "log_every",
    "validate_every",
    "checkpoint_every",
    "remat",
    "accumulation",
    "shard_state",
}
RESULTS = ("runs/*/checkpoints/*", "runs/*/*.safetensors", EXPORT_NAME)


@contextlib.contextmanager
def claim(workdir: Path, recipe: Recipe, data_fingerprint: str) -> Iterator[None]:
    path = workdir / "config.json"
    resolved = json.dumps({"recipe": as_plain(recipe), "data": data_fingerprint}, indent=1).encode()

    def take() -> None:
        _lock(workdir, held)
        if path.exists():
            _check_unchanged(path, recipe, data_fingerprint)
        elif (workdir / EXPORT_NAME).exists():
            raise UserError(f"{workdir} already holds a {EXPORT_NAME}; use another --workdir")
        write_atomically(path, resolved)

    def confirm() -> None:
        if not path.exists():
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
            remove_partial_files(workdir)
    except (filelock.Timeout, BlockingIOError):
        raise UserError(
            f"another process is training in {workdir}; use another --workdir"
        ) from None


def _check_unchanged(path: Path, recipe: Recipe, data_fingerprint: str) -> None:
    try:
        stored = json.loads(path.read_bytes())
        earlier, earlier_data = stored["recipe"], stored.get("data", data_fingerprint)
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a training run's config; use another --workdir") from None
    # Nothing has been learnt yet, as after a first step that ran out of memory.
    if not any(any(path.parent.glob(pattern)) for pattern in RESULTS):
        return
    before, now = _leaves(from_plain(Recipe, earlier, str(path))), _leaves(recipe)
    for field in before | now:
        if before.get(field) != now.get(field):
            raise UserError(
                f"{path.parent} was trained with {field} = {before.get(field)}, "
                f"not {now.get(field)}; restore that, or use another --workdir"
            )
    if earlier_data != data_fingerprint:
        raise UserError(
            f"{path.parent} was trained on other images; use another --workdir, "
            f'or remove the "data" entry of {path.name} to carry on with these'
        )


def _leaves(recipe: Recipe) -> dict[str, Any]:
    return {
        ".".join(map(str, location)): value
        for location, value in locations(as_plain(recipe))
        if not isinstance(value, dict | list) and location[-1] not in FREE_FIELDS
    }
