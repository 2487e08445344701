"""How arrays are spread over devices: batches are split, and the rest is replicated or sharded."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH_AXIS = "batch"
SPLIT, COPIED = PartitionSpec(BATCH_AXIS), PartitionSpec()


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """A one-axis mesh, of the local devices by default. Each process's devices are adjacent."""
    ordered = sorted(devices or jax.local_devices(), key=lambda device: device.process_index)
    return Mesh(np.array(ordered), (BATCH_AXIS,))


def own_places(batch: int, mesh: Mesh) -> list[int]:
    """The indices in the global batch that this process's devices hold."""
    by_device = np.arange(batch).reshape(mesh.size, -1)
    return by_device[[device in mesh.local_devices for device in mesh.devices]].ravel().tolist()


def split_batch(tree: Any, mesh: Mesh) -> Any:
    """Builds a batch that is split over the mesh, from the rows at this process's `own_places`."""
    return jax.make_array_from_process_local_data(NamedSharding(mesh, SPLIT), tree)


def copy_to_all(tree: Any, mesh: Mesh) -> Any:
    """Replicates arrays on every device. Every process must pass the same values."""
    everywhere = NamedSharding(mesh, COPIED)
    if not mesh.is_multi_process:
        return jax.device_put(tree, everywhere)
    return jax.make_array_from_process_local_data(everywhere, jax.device_get(tree))


def layout(shapes: Any, mesh: Mesh, *, divided: bool) -> Any:
    """A sharding for each array: replicated or, if `divided`, along its longest divisible axis."""

    def sharding(leaf: Any) -> NamedSharding:
        axes = [axis for axis, side in enumerate(leaf.shape) if side % mesh.size == 0]
        if not (divided and axes):
            return NamedSharding(mesh, COPIED)
        longest = max(axes, key=leaf.shape.__getitem__)
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, BATCH_AXIS))

    return jax.tree.map(sharding, shapes)


def fetch(tree: Any, mesh: Mesh) -> Any:
    """Copies whole arrays to the host, however they are sharded. Every process must call it."""
    if mesh.is_multi_process:
        tree = jax.jit(_unchanged, out_shardings=NamedSharding(mesh, COPIED))(tree)
    return jax.device_get(tree)


def _unchanged(tree: Any) -> Any:
    return tree


def on_each_device(
    function: Callable[..., Any],
    mesh: Mesh,
    inputs: tuple[PartitionSpec, ...],
    output: PartitionSpec,
) -> Callable[..., Any]:
    """Runs `function` on each device's own shard. Devices communicate only where it says so."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=output, check_vma=False)
