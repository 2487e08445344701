"""The Grain pipeline. Each patch is a pure function of the seed, the step and its place.

A place is an index within the batch. So resuming only skips steps, and hosts that each load their
own places get the same batch as a single host would.
"""

import collections
import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grain
import numpy as np

from dn50_jax.data import reader as reading
from dn50_jax.data.augment import random_patch
from dn50_jax.data.reader import Reader, decoded_bytes, shared_cache
from dn50_jax.data.scanning import BUCKET_THREADS
from dn50_jax.data.sources import Pool
from dn50_jax.errors import UserError
from dn50_jax.noise.own import OwnNoise
from dn50_jax.recipe import Augment, Phase
from dn50_jax.runtime import core_count

# If the files do not fit in the cache, each decoded image gives several patches, and the batches
# draw on about `OPEN_IMAGES` images at a time.
OPEN_IMAGES = 128
MAX_PATCHES_PER_DECODE = 32
# A phase must still see this fraction of the images that it would with one patch per decode.
MIN_COVERAGE = 0.92
# Each thread reads ahead by `PARTS_AHEAD` pieces of batches, and at least `DECODES_AHEAD` decodes.
PARTS_AHEAD, DECODES_AHEAD = 4, 2
# On a pool much smaller than this, Grain's shuffle takes milliseconds for each index.
SMALL_POOL = 128


class Batch(NamedTuple):
    # NHWC: uint8, or uint16 for images with their own noise. Pairs have six channels, noisy first.
    patches: np.ndarray
    # The σ of each patch's own noise, which is 0 for a clean patch.
    sigma: np.ndarray
    # That noise's variance, as a `NoiseLine` for each channel.
    lines: np.ndarray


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
    """The phase's batches, one for each step: whole, or only the patches at `places`."""
    own = range(phase.batch) if places is None else places
    cut = _Cutter(pools, phase, augment, seed, reader, len(own))
    return grain.MapDataset.range(phase.steps).map(lambda step: cut(step, own))


def load_batches(
    pools: Sequence[Pool],
    phase: Phase,
    augment: Augment,
    seed: Sequence[int],
    reader: Reader,
    places: Sequence[int] | None = None,
    first_step: int = 0,
) -> Iterator[Batch]:
    """Yields the same batches as `batches`, from `first_step` on, prefetched on all cores.

    Each batch is split among the threads, so that no thread holds a whole one.
    """
    own = range(phase.batch) if places is None else places
    threads = _thread_count(pools)
    # Adjacent places need a new decode at the same step, so they go to different threads.
    parts = [own[first::threads] for first in range(min(threads, len(own)))]
    cut = _Cutter(pools, phase, augment, seed, reader, len(own), threads)
    pieces = grain.MapDataset.range(first_step * len(parts), phase.steps * len(parts)).map(
        lambda number: cut(number // len(parts), parts[number % len(parts)])
    )
    parts_ahead = max(PARTS_AHEAD, DECODES_AHEAD * cut.patches_per_decode // len(parts[0]))
    options = grain.ReadOptions(threads, parts_ahead * threads)
    joined = pieces.to_iter_dataset(options).batch(len(parts), batch_fn=_join)
    ahead = grain.experimental.ThreadPrefetchIterDataset(joined, prefetch_buffer_size=2)
    with contextlib.closing(iter(ahead)) as iterator:
        yield from iterator


def _thread_count(pools: Sequence[Pool]) -> int:
    waits = any(image.in_bucket for pool in pools for image in pool.images)
    return max(core_count(), BUCKET_THREADS if waits else 1)


def _join(parts: Sequence[Batch]) -> Batch:
    def interleaved(arrays: Sequence[np.ndarray]) -> np.ndarray:
        joined = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
        for first, array in enumerate(arrays):
            joined[first :: len(arrays)] = array
        return joined

    return Batch(*map(interleaved, zip(*parts, strict=True)))


class _Cutter:
    """Cuts the patches for a step, at the given places in the batch."""

    def __init__(
        self,
        pools: Sequence[Pool],
        phase: Phase,
        augment: Augment,
        seed: Sequence[int],
        reader: Reader,
        own_places: int,
        threads: int = 1,
    ) -> None:
        self._seed = seed
        self._streams = [
            _Stream(pools, number, phase, own_places, threads, augment, seed, reader)
            for number in range(len(phase.patches))
        ]
        self.patches_per_decode = min(stream.per_visit for stream in self._streams)

    def __call__(self, step: int, places: Sequence[int]) -> Batch:
        # Each round of steps uses every patch size once, in random order.
        round_, position = divmod(step, len(self._streams))
        order = np.random.default_rng([*self._seed, round_]).permutation(len(self._streams))
        stream = self._streams[order[position]]
        patches, noises = zip(*(stream.patch(round_, place) for place in places), strict=True)
        sigmas, lines = [noise.sigma for noise in noises], [noise.lines for noise in noises]
        return Batch(np.stack(patches), np.array(sigmas, np.float32), np.array(lines, np.float32))


def _epochs(count: int, seed: int) -> grain.MapDataset:
    """An endless sequence of image indices, shuffled anew for each epoch."""
    indices = grain.MapDataset.range(count)
    if count >= SMALL_POOL:
        return indices.shuffle(seed).repeat()
    return indices.repeat().map_with_index(
        lambda at, index: np.random.default_rng([seed, at // count]).permutation(count)[index]
    )


def _patches_per_decode(pools: Sequence[Pool], patches: int, most: int) -> int:
    """The most patches per decode, up to `most`, that still reach `MIN_COVERAGE`."""
    total = sum(pool.weight for pool in pools)
    # A pool may list an image several times. Each tally counts its images by how often.
    tallies = [collections.Counter(collections.Counter(pool.images).values()) for pool in pools]

    def images_met(decodes: float) -> float:
        met = 0.0
        for pool, tally in zip(pools, tallies, strict=True):
            missed = max(0, 1 - decodes * pool.weight / total / len(pool.images))
            met += sum(images * (1 - missed**times) for times, images in tally.items())
        return met

    wanted = MIN_COVERAGE * images_met(patches)
    return next((count for count in range(most, 1, -1) if images_met(patches / count) >= wanted), 1)


def _shared_epoch(whole: Pool, part: Pool, seed: Sequence[int], start: float) -> dict[int, int]:
    """The first epoch's order for `part`, the images of `whole` that are large enough.

    It maps positions to indices. All patch sizes follow one shuffle of `whole`, but each from its
    own `start`, so that they see different images.
    """
    ranks = np.random.default_rng(seed).permutation(len(whole.images))
    ranks = (ranks - round(start * len(ranks))) % len(ranks)
    members = set(part.images)
    return dict(enumerate(np.argsort(ranks[[i in members for i in whole.images]]).tolist()))


class _Stream:
    """The patches of one size.

    Images are assigned to lanes, and the places of successive batches cycle through the lanes. A
    lane stays with one image for several patches (a visit), which are all cut when it is decoded.
    The lanes change images at different steps, so the decoding is spread evenly, and no batch has
    two patches from one visit.
    """

    def __init__(
        self,
        pools: Sequence[Pool],
        number: int,
        phase: Phase,
        own_places: int,
        threads: int,
        augment: Augment,
        seed: Sequence[int],
        reader: Reader,
    ) -> None:
        """`number` is the index of this stream's size in `phase.patches`."""
        batch, size, sizes = phase.batch, phase.patches[number], len(phase.patches)
        self._pools, self._size, self._augment = large_enough(pools, size, augment), size, augment
        self._batch, self._seed, self._reader = batch, (*seed, number), reader
        seeds = np.random.SeedSequence(self._seed).generate_state(len(pools)).tolist()
        orders = []
        for index, pool in enumerate(self._pools):
            order = _epochs(len(pool.images), seeds[index])
            if sizes > 1:
                first_epoch = _shared_epoch(pools[index], pool, (*seed, index), number / sizes)
                order = order.map_with_index(lambda at, i, known=first_epoch: known.get(at, i))
            orders.append(order.map(lambda image, pool=pool: (pool, image)))
        self._order = grain.MapDataset.mix(orders, [pool.weight for pool in pools])

        files = {image for pool in self._pools for image in pool.images if not image.is_tiled}
        self._keeps_images = sum(map(decoded_bytes, files)) <= reading.CACHE_BYTES
        self.per_visit, self._lanes = 1, batch
        if not (self._keeps_images or augment.whole):
            # No more patches than an image has room for, which also bounds their memory.
            room = statistics.fmean(image.area for image in files) / (size * augment.reduction) ** 2
            most = min(MAX_PATCHES_PER_DECODE, round(room))
            self.per_visit = _patches_per_decode(self._pools, phase.steps * batch, most)
        if self.per_visit > 1:
            lanes_per_place = max(2, math.ceil(OPEN_IMAGES / batch))
            self._lanes = batch * lanes_per_place
            # The cache must cover the several steps that the threads work on at once.
            kept = 2 * lanes_per_place * own_places + 2 * DECODES_AHEAD * threads
            self._visit = shared_cache(self._visit, kept)  # type: ignore[method-assign]

    def patch(self, step: int, place: int) -> tuple[np.ndarray, OwnNoise]:
        drawn, lane = divmod(step * self._batch + place, self._lanes)
        visit, number = divmod(drawn + lane * self.per_visit // self._lanes, self.per_visit)
        patches, noise = self._visit(visit * self._lanes + lane)
        return patches[number], noise

    def _visit(self, position: int) -> tuple[list[np.ndarray], OwnNoise]:
        pool, index = self._order[position]  # type: ignore[misc]
        images = pool.images
        keep = self._keeps_images and not images[index].is_tiled
        sites, noise = self._reader.first_readable(images, index, keep=keep)
        rng = np.random.default_rng([*self._seed, position])
        chosen = (sites[number] for number in rng.integers(len(sites), size=self.per_visit))
        return [random_patch(site, self._size, self._augment, rng) for site in chosen], noise
