"""Traces a run's step from shapes alone, with no data and no weights."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from dn50_jax.data.pipeline import Batch
from dn50_jax.models import Config
from dn50_jax.models.vgg import VGGFeatures
from dn50_jax.recipe import Phase, Run, Schedule, Supervised
from dn50_jax.sharding import COPIED, SPLIT, data_mesh
from dn50_jax.training.step import MemorySettings, Stepper


def stepper_for(run: Run, config: Config, backend: str, mesh: Mesh | None = None) -> Stepper:
    """With that backend's forms, on one of this machine's devices unless there is a mesh."""
    network = config.declare().set_mode(backend=backend)
    return Stepper(run, network, mesh or data_mesh(jax.local_devices()[:1]))


def abstract_step(
    stepper: Stepper, batch: int, patch: int, memory: MemorySettings | None = None
) -> tuple:
    """A step's arguments, placed as the real ones will be, so that their program serves both."""
    run, controls = stepper.run, stepper.controls(0, 0)
    channels = 6 if run.data.holds == "pairs" else 3
    dtype = np.uint8 if run.data.holds == "clean" else np.uint16
    split, copied = (NamedSharding(stepper.mesh, share) for share in (SPLIT, COPIED))
    shapes = Batch(
        jax.ShapeDtypeStruct((batch, patch, patch, channels), dtype, sharding=split),  # type: ignore[arg-type]
        jax.ShapeDtypeStruct((batch,), np.float32, sharding=split),  # type: ignore[arg-type]
        jax.ShapeDtypeStruct((batch, 3, 2), np.float32, sharding=split),  # type: ignore[arg-type]
    )
    classifiers = {loss.kind: VGGFeatures() for loss in run.losses if loss.is_perceptual}
    return (
        jax.tree.map(_placed, stepper.shapes, stepper.layout),
        shapes,
        controls._replace(memory=memory or controls.memory),
        jax.tree.map(lambda leaf: _placed(leaf, copied), classifiers),
    )


def program_key(run: Run, config: Config) -> str:
    """Equal for runs whose steps compile to the same program, so that it is measured only once."""
    objective = run.objective
    alike = replace(
        run,
        name="any",
        model=None,
        start="any",
        phases=(Phase(1, 1, 1),),
        schedule=Schedule(1),
        data=replace(run.data, sources=type(run.data).sources, hardest=None),
        objective=replace(objective, turns=1) if isinstance(objective, Supervised) else objective,
    )
    return repr((config, alike))


def _placed(leaf: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
