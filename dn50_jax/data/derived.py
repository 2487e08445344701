"""Training images that are made of others."""

import dataclasses
from typing import Self

import numpy as np

from dn50_jax.data.stored import Pixels, StoredImage


@dataclasses.dataclass(frozen=True, slots=True)
class NoisyImage(StoredImage):
    """An image with noise of its own. Its clean partner, if it has one, is channels 3 to 5."""

    noisy: StoredImage
    clean: StoredImage | None

    @classmethod
    def of(cls, noisy: StoredImage, clean: StoredImage | None = None) -> Self:
        return cls(noisy.name, noisy.height, noisy.width, noisy, clean)

    def read(self) -> np.ndarray:
        """With 16 bits, since rounding to 8 would change faint noise."""
        parts = (image.read_deep() for image in (self.noisy, self.clean) if image)
        return np.dstack([p * np.uint16(257) if p.dtype == np.uint8 else p for p in parts])


@dataclasses.dataclass(frozen=True, slots=True)
class Cells(StoredImage):
    """Some squares of an image, each as high and wide as this says."""

    image: StoredImage
    corners: tuple[tuple[int, int], ...]

    @property
    def area(self) -> int:
        return self.height * self.width * len(self.corners)

    def sites(self) -> list[Pixels]:
        (whole,), side = self.image.sites(), self.height
        return [whole[y : y + side, x : x + side].copy() for y, x in self.corners]
