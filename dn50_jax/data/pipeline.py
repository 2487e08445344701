"""The Grain pipeline. Each place in each batch is a pure function of its step.

So resuming is a slice, and a host that reads only its own places gets what one host would.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import grain
import numpy as np

from dn50_jax.data import reader as reading
from dn50_jax.data.augment import random_patch
from dn50_jax.data.reader import Reader, decoded_bytes, shared_cache
from dn50_jax.data.sources import Pool
from dn50_jax.errors import UserError
from dn50_jax.recipe import Augment, Phase

# Files that outgrow the cache give several patches for each decode, with this many in turn.
OPEN_IMAGES = 128
MIN_PATCHES_PER_DECODE, MAX_PATCHES_PER_DECODE = 8, 32


class Batch(NamedTuple):
    # NHWC: uint8, or uint16 with noise of their own. Pairs have six channels, the noisy first.
    patches: np.ndarray
    # Of each patch's own noise: 0 for a clean one.
    sigma: np.ndarray


def large_enough(pools: Sequence[Pool], patch: int, augment: Augment) -> list[Pool]:
    """The pools without the images that are smaller than a patch."""
    kept = []
    for pool in pools:
        if not (images := [image for image in pool.images if augment.whole or image.fits(patch)]):
            largest = max((min(image.height, image.width) for image in pool.images), default=0)
            raise UserError(
                f"no image in {pool.label} fits a patch of {patch}; "
                f"add larger images, or use --config.patch={largest} at most"
            )
        kept.append(pool._replace(images=images))
    return kept


def batches(
    pools: Sequence[Pool],
    phase: Phase,
    augment: Augment,
    seed: Sequence[int],
    reader: Reader,
    places: Sequence[int] | None = None,
) -> grain.MapDataset:
    """The phase's batches, one for each step: whole, or just these places in them."""
    own = range(phase.batch) if places is None else places
    streams = [
        _Stream(
            large_enough(pools, size, augment), size, phase, len(own), augment, (*seed, n), reader
        )
        for n, size in enumerate(phase.patches)
    ]

    def batch(step: int) -> Batch:
        # Each round of steps has every size once.
        turn, position = divmod(step, len(streams))
        stream = streams[np.random.default_rng([*seed, turn]).permutation(len(streams))[position]]
        patches, sigmas = zip(*(stream.patch(turn, place) for place in own), strict=True)
        return Batch(np.stack(patches), np.array(sigmas, np.float32))

    return grain.MapDataset.range(phase.steps).map(batch)


class _Stream:
    """Patches of one size. Images are dealt to lanes, which the places of a batch read in turn.

    A lane stays with an image for several patches, all cut when it is decoded. The lanes move on at
    different steps, so the decoding is spread evenly, and no batch has one image twice over.
    """

    def __init__(
        self,
        pools: Sequence[Pool],
        size: int,
        phase: Phase,
        own_places: int,
        augment: Augment,
        seed: tuple[int, ...],
        reader: Reader,
    ) -> None:
        batch = phase.batch
        self._pools, self._size, self._augment = pools, size, augment
        self._batch, self._seed, self._reader = batch, seed, reader
        seeds = np.random.SeedSequence(seed).generate_state(len(pools)).tolist()
        orders = [
            grain.MapDataset.source([(number, index) for index in range(len(pool.images))])
            .shuffle(seeds[number])
            .repeat()
            for number, pool in enumerate(pools)
        ]
        self._order = grain.MapDataset.mix(orders, [pool.weight for pool in pools])

        files = {image for pool in pools for image in pool.images if not image.is_tiled}
        self._keeps_images = sum(map(decoded_bytes, files)) <= reading.CACHE_BYTES
        self._per_visit, self._lanes = 1, batch
        if not (self._keeps_images or augment.whole):
            # No more patches than an image has pixels for, which also bounds their memory.
            room = statistics.fmean(image.area for image in files) / (size * augment.reduction) ** 2
            # And few enough that a short phase still meets most of the images.
            share = max(MIN_PATCHES_PER_DECODE, phase.steps * batch // len(files))
            self._per_visit = max(1, min(MAX_PATCHES_PER_DECODE, round(room), share))
            turns = max(2, math.ceil(OPEN_IMAGES / batch))
            self._lanes = batch * turns
            self._visit = shared_cache(self._visit, 2 * turns * own_places)  # type: ignore[method-assign]

    def patch(self, step: int, place: int) -> tuple[np.ndarray, float]:
        drawn, lane = divmod(step * self._batch + place, self._lanes)
        visit, number = divmod(drawn + lane * self._per_visit // self._lanes, self._per_visit)
        patches, sigma = self._visit(visit * self._lanes + lane)
        return patches[number], sigma

    def _visit(self, position: int) -> tuple[list[np.ndarray], float]:
        pool, index = self._order[position]  # type: ignore[misc]
        images = self._pools[pool].images
        keep = self._keeps_images and not images[index].is_tiled
        sites, sigma = self._reader.first_readable(images, index, keep=keep)
        rng = np.random.default_rng([*self._seed, position])
        chosen = (sites[number] for number in rng.integers(len(sites), size=self._per_visit))
        return [random_patch(site, self._size, self._augment, rng) for site in chosen], sigma
