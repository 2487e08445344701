"""Finds the patches on which a network does worst."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dn50_jax import hosts
from dn50_jax.console import progress_bar
from dn50_jax.data.reader import Reader
from dn50_jax.data.stored import Pixels, StoredImage
from dn50_jax.inference.overlapped import one_ahead
from dn50_jax.models import Network
from dn50_jax.recipe import Noise
from dn50_jax.sharding import COPIED, SPLIT, copy_to_all, data_mesh, on_each_device, split_batch
from dn50_jax.training.corruption import corrupt
from dn50_jax.training.parameters import Parameters, by_name, with_parameters

CELLS_PER_DEVICE = 4


class Cell(NamedTuple):
    # The image's index in the list that was given.
    image: int
    top: int
    left: int


def hardest_cells(
    network: Network,
    images: Sequence[StoredImage],
    side: int,
    noise: Noise,
    share: float,
    reader: Reader,
    pause: Callable[[], None],
) -> list[Cell]:
    """Cuts the images into square cells, and returns the `share` with the largest L1 error.

    Every host calls `pause` equally often along the way.
    """
    mesh, parameters = data_mesh(), by_name(network)

    def errors(parameters: Parameters, patches: jax.Array) -> jax.Array:
        # Every cell gets the same noise, so that only its content decides its rank.
        key = jax.random.key(0)
        pairs = jax.vmap(lambda patch: corrupt(patch[None], noise, key))(patches)
        noisy, clean, sigma = (part[:, 0] for part in (pairs.noisy, pairs.clean, pairs.sigma))
        return jnp.abs(with_parameters(network, parameters)(noisy, sigma) - clean).mean((1, 2, 3))

    measure = jax.jit(on_each_device(errors, mesh, (COPIED, SPLIT), SPLIT))
    parameters, size = copy_to_all(parameters, mesh), CELLS_PER_DEVICE * mesh.size
    scored: list[tuple[float, Cell]] = []
    cells = _own_cells(images, side, reader, pause)
    for group in itertools.batched(cells, size, strict=False):
        patches = np.stack([patch for _, patch in (group * size)[:size]])
        values = np.asarray(measure(parameters, split_batch(patches, mesh))).tolist()
        scored += zip(values, (cell for cell, _ in group), strict=False)
    ranked = sorted(itertools.chain.from_iterable(hosts.gather(scored)), reverse=True)
    return sorted(Cell(*cell) for _, cell in ranked[: max(1, round(share * len(ranked)))])


def _own_cells(
    images: Sequence[StoredImage], side: int, reader: Reader, pause: Callable[[], None]
) -> Iterator[tuple[Cell, np.ndarray]]:
    def read(number: int) -> list[Pixels]:
        return reader.sites(images[number]) if number < len(images) else []

    numbers = hosts.own_share(range(hosts.longest_share(len(images)) * jax.process_count()))
    with progress_bar() as bar:
        for number, reading in bar.track(
            one_ahead(read, numbers), len(numbers), description="mining"
        ):
            pause()
            for site in reading.result():
                corners = (range(0, length - side + 1, side) for length in site.shape[:2])
                for top, left in itertools.product(*corners):
                    yield Cell(number, top, left), site[top : top + side, left : left + side]
