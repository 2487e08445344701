"""The Grain pipeline. A batch is a pure function of its step, so resuming is a slice."""

import threading
from collections.abc import Sequence
from pathlib import Path

import cachetools
import grain
import numpy as np

from dn50_jax.console import log
from dn50_jax.data.augment import random_patch
from dn50_jax.data.sources import ImageFile, Pool
from dn50_jax.errors import UserError
from dn50_jax.images import read_rgb
from dn50_jax.recipe import Augment, Phase

CACHE_BYTES = 3 * 2**30
# Data that outgrows the cache is read a window of images at a time, and each decoded image
# gives several patches, shuffled among those of the others.
WINDOW_IMAGES, PATCHES_PER_DECODE = 128, 16


class ImageCache:
    """Decoded images, up to a fixed number of bytes. An unreadable one is reported once."""

    def __init__(self) -> None:
        self._broken: set[Path] = set()
        cache: cachetools.LRUCache = cachetools.LRUCache(CACHE_BYTES, lambda image: image.nbytes)
        self._read = cachetools.cached(cache, condition=threading.Condition())(read_rgb)

    def get(self, path: Path) -> np.ndarray | None:
        if path not in self._broken:
            try:
                return self._read(path)
            except UserError as error:
                self._broken.add(path)
                log.warning("skipped: %s", error)
        return None

    def first_readable(self, images: Sequence[ImageFile], start: int) -> np.ndarray:
        for offset in range(len(images)):
            if (pixels := self.get(images[(start + offset) % len(images)].path)) is not None:
                return pixels
        raise UserError("none of the images that are large enough can be decoded; check the data")


def large_enough(pools: Sequence[Pool], patch: int) -> list[Pool]:
    """The pools without the images that are smaller than a patch."""
    kept = [pool._replace(images=[i for i in pool.images if i.fits(patch)]) for pool in pools]
    for pool, before in zip(kept, pools, strict=True):
        if not pool.images:
            largest = max(min(image.height, image.width) for image in before.images)
            raise UserError(
                f"no image in {pool.label} fits a patch of {patch}; "
                f"add larger images, or use --config.patch={largest} at most"
            )
    return kept


def batches(
    pools: Sequence[Pool], phase: Phase, augment: Augment, seed: Sequence[int], cache: ImageCache
) -> grain.MapDataset:
    """The phase's clean uint8 batches, one per step."""
    pools = large_enough(pools, phase.patch)
    decoded_bytes = sum(3 * i.height * i.width for pool in pools for i in pool.images)
    seeds = np.random.SeedSequence(seed).generate_state(len(pools)).tolist()

    def patches(pool: Pool, seed: int) -> grain.MapDataset:
        def cut(index: int, rng: np.random.Generator) -> np.ndarray:
            return random_patch(cache.first_readable(pool.images, index), phase.patch, augment, rng)

        order = grain.MapDataset.range(len(pool.images)).seed(seed).shuffle().repeat()
        if decoded_bytes > CACHE_BYTES:
            order = _revisit(order, max(1, WINDOW_IMAGES // len(pools)), seed)
        return order.random_map(cut, seed=seed)

    mixed = grain.MapDataset.mix(list(map(patches, pools, seeds)), [p.weight for p in pools])
    return mixed[: phase.steps * phase.batch].batch(phase.batch)


def _revisit(order: grain.MapDataset, window: int, seed: int) -> grain.MapDataset:
    span = window * PATCHES_PER_DECODE
    visits = grain.MapDataset.range(1).repeat()
    visits = visits.map_with_index(lambda i, _: order[i // span * window + i % window])
    return grain.experimental.WindowShuffleMapDataset(visits, window_size=span, seed=seed)


def center_crops(images: Sequence[ImageFile], size: int, cache: ImageCache) -> np.ndarray | None:
    """One batch of the middles of the images, as large as at least half of them allow."""
    readable = [pixels for image in images if (pixels := cache.get(image.path)) is not None]
    if not readable:
        return None
    size = min(size, sorted(min(pixels.shape[:2]) for pixels in readable)[len(readable) // 2])
    corners = [((p.shape[0] - size) // 2, (p.shape[1] - size) // 2, p) for p in readable]
    return np.stack([p[y : y + size, x : x + size] for y, x, p in corners if min(y, x) >= 0])
