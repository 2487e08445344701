"""Runs one network on a batch of tiles, split over all local devices."""

import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding

from dn50_jax.inference.budget import check_fits, padded_count, passes_at_once
from dn50_jax.inference.self_ensemble import self_ensemble
from dn50_jax.memory import estimated_peak
from dn50_jax.models.base import Images, Network
from dn50_jax.ops.verdicts import proven_kernels
from dn50_jax.sharding import COPIED, SPLIT, copy_to_all, data_mesh, on_each_device, split_batch

# A tile's height, width and channels.
type Shape = tuple[int, int, int]


class Program(NamedTuple):
    """A network, compiled for one shape of batch."""

    compiled: jax.stages.Compiled
    # The temporary memory that it needs on each device, beyond its arguments and result.
    scratch_bytes: int


class Runner:
    def __init__(self, network: Network, views: int = 1) -> None:
        self._views, self._mesh = views, data_mesh()
        self._graph, state = nnx.split(network)
        # JAX flattens the arguments at every call, which is far quicker for a list than for a tree.
        parameters, self._structure = jax.tree.flatten(state)
        self.parameters = copy_to_all(parameters, self._mesh)
        self._passes: dict[Shape, int] = {}
        self._programs: dict[tuple[int, Shape], Program] = {}
        self.kernels = proven_kernels(network, training=False)

    def capacity(self, shape: Shape) -> int:
        """The largest number of tiles in a batch."""
        return self._mesh.size * max(1, self._passes_at_once(shape) // self._views)

    def size_for(self, tiles: int, shape: Shape) -> int:
        """The padded batch size for this many tiles."""
        per_device = padded_count(math.ceil(tiles / self._mesh.size), shape[0] * shape[1])
        return min(per_device * self._mesh.size, self.capacity(shape))

    def jitted(self, shape: Shape) -> jax.stages.Wrapped:
        """The network as a jitted function of `parameters`, float32 tiles and each tile's σ."""
        denoise = functools.partial(self._denoise, self._views, self._passes_at_once(shape))
        return jax.jit(on_each_device(denoise, self._mesh, (COPIED, SPLIT, SPLIT), SPLIT))

    def program(self, size: int, shape: Shape) -> Program:
        """The compiled program for a batch size and a tile shape, which is compiled on first use.

        Call it on the user's thread, since JAX's settings apply only on the thread that made them.
        """
        if (size, shape) not in self._programs:
            batch = _batch_like(size, shape, NamedSharding(self._mesh, SPLIT))
            compiled = self.jitted(shape).lower(self.parameters, *batch).compile()
            scratch = getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)
            check_fits(self._mesh.devices[0], scratch)
            self._programs[size, shape] = Program(compiled, scratch)
        return self._programs[size, shape]

    def run(self, program: Program, tiles: np.ndarray, sigmas: np.ndarray) -> jax.Array:
        """Runs a batch and waits for the devices to finish. Any thread may call it."""
        batch = split_batch((tiles, sigmas), self._mesh)
        return program.compiled(self.parameters, *batch).block_until_ready()

    def _passes_at_once(self, shape: Shape) -> int:
        def estimate() -> tuple[int, int]:
            one_view = functools.partial(self._denoise, 1, 1)
            held = sum(parameter.nbytes for parameter in self.parameters)
            return held, estimated_peak(one_view, self.parameters, *_batch_like(1, shape)) - held

        if shape not in self._passes:
            device = self._mesh.devices[0]
            self._passes[shape] = passes_at_once(device, shape[0] * shape[1], estimate)
        return self._passes[shape]

    def _denoise(
        self,
        views: int,
        at_once: int,
        parameters: list[jax.Array],
        tiles: Images,
        sigmas: jax.Array,
    ) -> Images:
        network = nnx.merge(self._graph, jax.tree.unflatten(self._structure, parameters))
        network.set_mode(kernels=self.kernels)

        def alone(tile: Images, sigma: jax.Array) -> Images:
            denoise = functools.partial(network, sigma=sigma, key=jax.random.key(0))
            return self_ensemble(denoise, tile, views, at_once)

        if len(tiles) == 1:
            return alone(tiles, sigmas[0])
        # Under vmap, a network that samples draws the same numbers wherever a tile is in the batch.
        return jax.vmap(alone)(tiles[:, None], sigmas)[:, 0]


def _batch_like(
    size: int, shape: Shape, sharding: NamedSharding | None = None
) -> list[jax.ShapeDtypeStruct]:
    shapes = (size, *shape), (size,)
    return [jax.ShapeDtypeStruct(sides, np.float32, sharding=sharding) for sides in shapes]
