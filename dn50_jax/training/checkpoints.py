"""A run's Orbax checkpoints. The step is also the position in the data."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding

from dn50_jax.errors import UserError
from dn50_jax.sharding import COPIED
from dn50_jax.training.step import State

CHECKPOINT_VERSION = 1


class Checkpoints:
    """Keeps the latest checkpoint. It goes only once the next is whole."""

    def __init__(self, directory: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(directory.resolve(), options=options)

    @property
    def latest_step(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, state: State, best_psnr: float | None) -> None:
        notes = {"format_version": CHECKPOINT_VERSION, "best_psnr": best_psnr}
        items = {"state": ocp.args.StandardSave(_by_name(state)), "notes": ocp.args.JsonSave(notes)}
        self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def restore(self, shapes: State, mesh: Mesh) -> tuple[State, float | None]:
        """The latest state, on this mesh whichever one saved it, and the best PSNR so far."""
        step, everywhere = self.latest_step, NamedSharding(mesh, COPIED)
        notes = self._manager.restore(step, args=ocp.args.Composite(notes=ocp.args.JsonRestore()))
        if notes["notes"]["format_version"] > CHECKPOINT_VERSION:
            raise UserError(f"{self._manager.directory} has a newer format; upgrade dn50_jax")
        target = {
            name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=everywhere)
            for name, leaf in _by_name(shapes).items()
        }
        request = ocp.args.Composite(state=ocp.args.StandardRestore(target))
        restored = self._manager.restore(step, args=request)["state"]
        state = jax.tree.unflatten(jax.tree.structure(shapes), [restored[name] for name in target])
        return state, notes["notes"]["best_psnr"]

    def close(self) -> None:
        """Waits for a save that is under way."""
        self._manager.close()


def _by_name(state: State) -> dict[str, Any]:
    """A flat dict, which does not depend on how a library nests its empty states."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
