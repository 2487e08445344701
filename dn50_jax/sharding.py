"""How work is spread over devices: batches are split, and everything else is copied."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH_AXIS = "batch"
SPLIT, COPIED = PartitionSpec(BATCH_AXIS), PartitionSpec()


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    return Mesh(np.array(devices or jax.local_devices()), (BATCH_AXIS,))


def split_batch(tree: Any, mesh: Mesh) -> Any:
    return jax.device_put(tree, NamedSharding(mesh, SPLIT))


def copy_to_all(tree: Any, mesh: Mesh) -> Any:
    return jax.device_put(tree, NamedSharding(mesh, COPIED))


def on_each_device(
    function: Callable[..., Any],
    mesh: Mesh,
    inputs: tuple[PartitionSpec, ...],
    output: PartitionSpec,
) -> Callable[..., Any]:
    """Each device runs `function` on its own share, so nothing is exchanged unless it says so."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=output, check_vma=False)
