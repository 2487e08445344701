"""A run's Orbax checkpoints. The step is also the position in the data."""

import contextlib
import errno
import functools
import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.files import is_remote
from dn50_jax.plain_data import as_plain, from_plain, record
from dn50_jax.training.scores import Scores
from dn50_jax.training.step import State

CHECKPOINT_VERSION = 2
SPARE_BYTES = 2**20
# How the system and TensorStore report a full disk or quota.
NO_ROOM = re.compile(r"No space left|quota exceeded|File too large|RESOURCE_EXHAUSTED.*writ", re.I)
FAILED_REQUEST = re.compile(r"UNAVAILABLE|DEADLINE_EXCEEDED|UNAUTHENTICATED|PERMISSION_DENIED")


@record
class Notes:
    """What a run must remember, besides its arrays."""

    scores: Scores = Scores()
    corrects_clipping: bool = False
    format_version: int = CHECKPOINT_VERSION


class Checkpoint(NamedTuple):
    step: int
    arrays: dict[str, np.ndarray]
    notes: Notes

    @property
    def result(self) -> dict[str, np.ndarray]:
        """The parameters that `State.result` gave."""
        return self._under("frozen.") | (self._under("average.") or self._under("trainable."))

    def state(self, shapes: State, layout: State) -> State:
        """Restores the state with these shardings, whichever devices saved it."""
        leaves = []
        for (name, leaf), sharding in zip(
            _by_name(shapes).items(), jax.tree.leaves(layout), strict=True
        ):
            if name not in self.arrays or self.arrays[name].shape != leaf.shape:
                raise UserError(
                    f"the checkpoint of step {self.step} is another network's, with no {name} "
                    f"of shape {leaf.shape}; use another --workdir"
                )
            array = self.arrays[name].astype(leaf.dtype, copy=False)
            leaves.append(jax.make_array_from_callback(leaf.shape, sharding, array.__getitem__))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    def _under(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}


class DamagedCheckpoint(UserError):
    """A checkpoint cannot be read. An earlier one may be used instead."""


class Checkpoints:
    """Keeps the latest few checkpoints. The oldest is deleted only once a new one is whole."""

    def __init__(self, directory: Path, keep: int | None = None) -> None:
        self._directory = epath.Path(directory if is_remote(directory) else directory.resolve())
        self._keep = keep

    def steps(self) -> list[int]:
        return sorted(ocp.utils.checkpoint_steps(self._directory))

    def read(self, step: int) -> Checkpoint:
        """Reads a checkpoint into the host's memory, without waiting for other hosts."""
        folder = self._directory / str(step)
        with _explaining_damage(folder):
            json.loads((folder / "_CHECKPOINT_METADATA").read_bytes())
            stored = json.loads((folder / "notes" / "metadata").read_bytes())
            is_newer = stored["format_version"] > CHECKPOINT_VERSION
        if is_newer:
            raise UserError(f"{folder} has a newer format; upgrade dn50_jax")
        with (
            _explaining_damage(folder),
            contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler,
        ):
            notes = from_plain(Notes, _migrated(stored, step), "notes")
            names = handler.metadata(folder / "state").tree
            on_host = dict.fromkeys(names, ocp.RestoreArgs(np.ndarray))
            request = ocp.args.PyTreeRestore(restore_args=on_host)
            return Checkpoint(step, handler.restore(folder / "state", args=request), notes)

    def recover(self) -> Checkpoint | None:
        """The latest checkpoint that all hosts can read. Damaged ones after it are deleted."""
        damaged: dict[int, str] = {}
        for step in reversed(hosts.ask_leader(self.steps)):
            checkpoint, causes = self._read_everywhere(step)
            if checkpoint and not causes:
                for cause in damaged.values():
                    log.warning("%s, so the one of step %d is used", cause, step)
                hosts.on_leader(lambda: [(self._directory / str(n)).rmtree() for n in damaged])
                return checkpoint
            damaged[step] = causes[0]
        if damaged:
            raise UserError(
                f"{damaged[max(damaged)]}, and no earlier one can be read; copy it again, "
                f"or delete {self._directory} to start this run afresh"
            )
        return None

    def save(self, step: int, state: State, notes: Notes) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_by_name(state)), notes=ocp.args.JsonSave(as_plain(notes))
        )
        with self._explaining_a_full_disk():
            self._manager.wait_until_finished()
            hosts.on_leader(lambda: self._check_room(state))
            self._manager.save(step, args=items, force=True)

    def close(self) -> None:
        """Waits for a save that is under way."""
        if "_manager" in vars(self):
            with self._explaining_a_full_disk():
                self._manager.close()

    @functools.cached_property
    def _manager(self) -> ocp.CheckpointManager:
        """Made at the first save, since it lists checkpoints once and must not see damaged ones."""
        options = ocp.CheckpointManagerOptions(max_to_keep=self._keep, cleanup_tmp_directories=True)
        return ocp.CheckpointManager(self._directory, options=options)

    def _read_everywhere(self, step: int) -> tuple[Checkpoint | None, list[str]]:
        def attempt() -> tuple[Checkpoint | None, str]:
            try:
                return self.read(step), ""
            except DamagedCheckpoint as error:
                return None, str(error)

        checkpoint, cause = hosts.together(attempt)
        return checkpoint, list(filter(None, hosts.gather(cause)))

    def _check_room(self, state: State) -> None:
        """Checked before saving, since a save that fails half-way prints a page of tracebacks."""
        folder, needed = self._directory, sum(x.nbytes for x in jax.tree.leaves(state))
        if not is_remote(folder) and shutil.disk_usage(folder).free < needed + SPARE_BYTES:
            raise OSError(errno.ENOSPC, "No space left on device")

    @contextlib.contextmanager
    def _explaining_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not NO_ROOM.search(str(error)):
                raise
            raise UserError(
                f"there is no room for a checkpoint in {self._directory}; "
                "free some, and the same command resumes from the last one"
            ) from None


@contextlib.contextmanager
def _explaining_damage(folder: epath.Path) -> Iterator[None]:
    try:
        yield
    except MemoryError, PermissionError:
        raise
    # Orbax and TensorStore raise errors of many kinds, and among them plain Exceptions.
    except Exception as error:
        _silence_abandoned_reads()
        cause = error.__cause__ or error
        if _is_out_of_reach(cause):
            raise ConnectionError(f"{folder} cannot be read for now: {cause}") from error
        raise DamagedCheckpoint(f"the checkpoint {folder} is damaged or cut short") from error


def _is_out_of_reach(error: BaseException) -> bool:
    """TensorStore and JSON report damage as a ValueError, and TensorStore a failed request too."""
    if isinstance(error, ValueError):
        return bool(FAILED_REQUEST.search(str(error)))
    return hosts.is_passing(error)


@functools.cache
def _silence_abandoned_reads() -> None:
    """When one read fails, Orbax closes its event loop, and each other read prints a traceback."""
    report = sys.unraisablehook

    def report_others(failure: Any) -> None:
        if str(failure.exc_value) != "Event loop is closed":
            report(failure)

    sys.unraisablehook = report_others


def _migrated(notes: dict[str, Any], step: int) -> dict[str, Any]:
    if notes["format_version"] > 1:
        return notes
    scores = {"best_step": notes.get("best_step", step)}
    return {"scores": scores, "format_version": 1}


def _by_name(state: State) -> dict[str, Any]:
    """A flat dict, which does not depend on how a library nests its empty states."""
    leaves = jax.tree.leaves_with_path(state)
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").removeprefix("objective."): leaf
        for path, leaf in leaves
    }
