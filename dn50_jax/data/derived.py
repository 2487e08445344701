"""Training images that are built from others: noisy and clean pairs, and mined squares."""

import dataclasses
from typing import Self

import numpy as np

from dn50_jax.data.stored import Pixels, StoredImage, stretched_rgb
from dn50_jax.errors import UserError
from dn50_jax.value_range import full_range

# Noise widens a picture's range, so little of its clean partner should lie outside that range. More
# than this fraction means that their exposures differ.
MAX_SHARE_OUTSIDE = 0.25
# A picture is not split for validation if the strip would be narrower than this.
MIN_STRIP = 32


@dataclasses.dataclass(frozen=True, slots=True)
class NoisyImage(StoredImage):
    """An image with noise of its own. Its clean partner, if it has one, is channels 3 to 5."""

    noisy: StoredImage
    clean: StoredImage | None
    # Its top left corner, if it is only a part of the picture.
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, noisy: StoredImage, clean: StoredImage | None = None) -> Self:
        sizes = [(image.height, image.width) for image in (noisy, clean or noisy)]
        height, width = map(min, *sizes, strict=True)
        return cls(noisy.name, height, width, noisy, clean)

    @property
    def is_whole(self) -> bool:
        return self == self.whole()

    def whole(self) -> Self:
        return self.of(self.noisy, self.clean)

    def split(self) -> tuple[Self, list[Self]]:
        """Splits a lone picture into a part to train on and squares to validate on.

        The squares come from a strip along one of its shorter edges.
        """
        if (side := min(max(self.height, self.width) // 4, self.height, self.width)) < MIN_STRIP:
            return self, []
        square = dataclasses.replace(self, height=side, width=side)
        offsets = range(0, min(self.height, self.width) - side + 1, side)
        if self.height >= self.width:
            rest = dataclasses.replace(self, height=self.height - side)
            return rest, [dataclasses.replace(square, top=rest.height, left=at) for at in offsets]
        rest = dataclasses.replace(self, width=self.width - side)
        return rest, [dataclasses.replace(square, top=at, left=rest.width) for at in offsets]

    def reference(self) -> tuple[str, ...]:
        return self.noisy.reference()

    def read(self) -> np.ndarray:
        """The pixels, stretched as the denoiser would stretch the noisy image.

        A clean partner is stretched alike. They have 16 bits, since rounding to 8 would change
        faint noise.
        """
        noisy = self.noisy.read_samples()
        # The denoiser does not stretch an 8-bit picture with real noise, or with noise as strong as
        # it was trained on.
        is_8_bit = noisy.dtype == np.uint8
        value_range = full_range(np.uint8) if is_8_bit else self.noisy.own_range(noisy)
        shared = np.s_[self.top : self.top + self.height, self.left : self.left + self.width]
        parts = [noisy[shared]]
        if self.clean:
            parts.append(clean := _in_unit_of(noisy, self.clean.read_samples()[shared]))
            some = clean[::4, ::4]
            if np.mean((some < value_range.black) | (some > value_range.white)) > MAX_SHARE_OUTSIDE:
                raise UserError(
                    f"{self.name} and {self.clean.name} differ in brightness; "
                    "scale the clean one to the same exposure and unit"
                )
        return np.dstack([stretched_rgb(part, value_range, np.uint16) for part in parts])


def _in_unit_of(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Converts the clean samples to the noisy ones' unit, if their types differ.

    Two types either share a unit, or each has white at the top of its range.
    """
    if clean.dtype == noisy.dtype:
        return clean
    theirs, own = full_range(noisy.dtype), full_range(clean.dtype)
    as_they_are = clean.astype(np.float64)
    rescaled = (as_they_are - own.black) * (theirs.span / own.span) + theirs.black
    if {noisy.dtype.name, clean.dtype.name} == {"uint8", "uint16"}:
        return rescaled
    # An average of integer frames may be saved as floats in either unit, and its mean tells which.
    mean = np.nanmean(noisy, dtype=np.float64)
    return min(as_they_are, rescaled, key=lambda samples: abs(np.nanmean(samples) - mean))


@dataclasses.dataclass(frozen=True, slots=True)
class Cells(StoredImage):
    """Some squares of an image, from hard mining. `height` and `width` are those of one square."""

    image: StoredImage
    corners: tuple[tuple[int, int], ...]

    @property
    def area(self) -> int:
        return self.height * self.width * len(self.corners)

    def reference(self) -> tuple[str, ...]:
        return self.image.reference()

    def sites(self) -> list[Pixels]:
        (whole,), side = self.image.sites(), self.height
        return [whole[y : y + side, x : x + side].copy() for y, x in self.corners]
