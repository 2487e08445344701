"""Reads training images. A broken one is reported once, and the next one takes its place."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import numpy as np

from dn50_jax.console import log
from dn50_jax.data.derived import NoisyImage
from dn50_jax.data.stored import Pixels, StoredImage
from dn50_jax.errors import UserError
from dn50_jax.noise.own import OwnNoise, measure_own_noise
from dn50_jax.pixels import middle

CACHE_BYTES = 3 * 2**30


def decoded_bytes(image: StoredImage) -> int:
    if isinstance(image, NoisyImage):
        return image.area * (12 if image.clean else 6)
    return image.area * 3


def shared_cache(function: Callable[..., Any], size: int, size_of: Any = None) -> Any:
    """An LRU cache for threads. A thread waits for a result that another is already computing."""
    cache: cachetools.LRUCache = cachetools.LRUCache(size, size_of)
    return cachetools.cached(cache, condition=threading.Condition())(function)


class Reader:
    def __init__(self) -> None:
        self._broken: set[StoredImage] = set()
        self._noise: dict[StoredImage, OwnNoise] = {}
        self._kept = shared_cache(
            lambda image: (image.sites(), decoded_bytes(image)), CACHE_BYTES, lambda kept: kept[1]
        )

    def sites(self, image: StoredImage, *, keep: bool = False) -> list[Pixels]:
        """The areas that patches may be cut from: none if the image is broken.

        `keep` caches them.
        """
        if image not in self._broken:
            try:
                return self._kept(image)[0] if keep else image.sites()
            except UserError as error:
                self._broken.add(image)
                log.warning("skipped: %s", error)
        return []

    def first_readable(
        self, images: Sequence[StoredImage], start: int, *, keep: bool
    ) -> tuple[list[Pixels], OwnNoise]:
        """The `sites` and the measured noise of the first readable image from `start` on."""
        for offset in range(len(images)):
            image = images[(start + offset) % len(images)]
            if sites := self.sites(image, keep=keep):
                if isinstance(image, NoisyImage) and image not in self._noise:
                    whole = sites[0][:, :] if image.is_whole else image.whole().read()
                    self._noise[image] = measure_own_noise(whole[..., :3])
                return sites, self._noise.get(image, OwnNoise())
        raise UserError("none of the images that are large enough can be decoded; check the data")

    def own_noise(self, images: Sequence[StoredImage]) -> list[OwnNoise]:
        return [self.first_readable(images, index, keep=False)[1] for index in range(len(images))]

    def center_crops(
        self, images: Sequence[StoredImage], size: int
    ) -> dict[StoredImage, np.ndarray]:
        """Central crops of one size: `size`, or the median image's. Smaller images are left out."""
        crops = {image: middle(site, size) for image in images for site in self.sites(image)}
        if sides := sorted(min(crop.shape[:2]) for crop in crops.values()):
            size = sides[len(sides) // 2]
        return {image: middle(c, size) for image, c in crops.items() if min(c.shape[:2]) >= size}
