"""Covers an image with tiles of a few fixed shapes, and gives each tile its blending weights."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.plan import Tiling

# With half this overlap, the error on a smooth sky is a tenth higher along the seams.
DEFAULT_TILE, DEFAULT_OVERLAP = 512, 64
# Tiles of 512 cover a microscope's 1024² or 2048² wastefully. `LARGER_TILE` is used instead if it
# cuts the work to under `WORTH_LARGER` of that, which pays for compiling it.
LARGER_TILE, WORTH_LARGER = 576, 0.85
# A small image is padded to one of these fractions of a tile. 21/32 suits 3 : 2 photographs.
SQUARE_SHARES, OBLONG_SHARE = (1 / 8, 1 / 4, 1 / 2), 21 / 32
SIDE_MULTIPLE, MIN_TILE = 16, 64
# Those fractions are not used for tiles larger than this, as they could far exceed the image.
MAX_SHARED_TILE = 1024


class Span(NamedTuple):
    """A tile's extent along one axis of the image, and its blending weight at each position."""

    extent: slice
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class Grid:
    """A tiling with its defaults filled in."""

    size: int
    overlap: int
    blend: str
    fallbacks: tuple[int, ...] = ()
    stride: int | None = None
    # Whether the size is only the default, so that `LARGER_TILE` may replace it.
    may_grow: bool = False

    @classmethod
    def resolve(cls, tiling: Tiling, preferred_size: int | None) -> Grid:
        size = (preferred_size or DEFAULT_TILE) if tiling.size is None else tiling.size
        overlap = DEFAULT_OVERLAP if tiling.overlap is None else tiling.overlap
        if tiling.size is None or tiling.overlap is None:
            overlap = min(overlap, size // 4)
        may_grow = tiling == Tiling() and not preferred_size
        return cls(size, overlap, tiling.blend, tiling.fallbacks, tiling.stride, may_grow)

    def __post_init__(self) -> None:
        if self.size and self.overlap >= self.size:
            raise UserError(f"an overlap of {self.overlap} needs a tile larger than {self.size}")

    def __str__(self) -> str:
        others = (LARGER_TILE,) if self.may_grow else self.fallbacks
        sizes = " or ".join(map(str, dict.fromkeys((self.size, *others))))
        spacing = f"stride {self.stride}" if self.stride else f"overlap {self.overlap}"
        return f"tiles of {sizes}, {spacing}, {self.blend}" if self.size else "whole images"

    def for_image(self, height: int, width: int) -> Grid:
        """This grid with the one tile size and overlap that an image of this size gets."""
        size, overlap = self.size, self.overlap
        if self.fallbacks and size > (shorter := min(height, width)):
            size = max((s for s in self.fallbacks if s <= shorter), default=max(shorter, MIN_TILE))
            overlap = min(overlap, size // 4)
        if self.stride and size:
            overlap = max(size - self.stride, size // 4)
        grid = Grid(size, overlap, self.blend)
        if self.may_grow:
            larger = Grid(LARGER_TILE, overlap, self.blend)
            if larger._work(height, width) < WORTH_LARGER * grid._work(height, width):
                return larger
        return grid

    def tile_shape(self, height: int, width: int) -> tuple[int, int]:
        """The shape of an image's tiles.

        There are few, so that images of mixed sizes share programs.
        """
        if not self.size:
            return height, width
        if self.size > MAX_SHARED_TILE:
            return min(self.size, _rounded_up(height)), min(self.size, _rounded_up(width))
        *squares, oblong = (
            min(self.size, math.ceil(self.size * share / SIDE_MULTIPLE) * SIDE_MULTIPLE)
            for share in (*SQUARE_SHARES, OBLONG_SHARE)
        )
        for side in squares:
            if max(height, width) <= side:
                return side, side
        rows, columns = (oblong if side <= oblong else self.size for side in (height, width))
        return rows, columns

    def tiles(self, height: int, width: int) -> list[tuple[Span, Span]]:
        axes = map(self._spans, (height, width), self.tile_shape(height, width), strict=True)
        return list(itertools.product(next(axes), next(axes)))

    def _work(self, height: int, width: int) -> int:
        return len(self.tiles(height, width)) * math.prod(self.tile_shape(height, width))

    def _spans(self, length: int, side: int) -> list[Span]:
        """The tiles along one axis.

        The last ends at the edge, and the weights add up to 1 everywhere.
        """
        if length <= side:
            return [Span(slice(0, length), np.ones(length, np.float32))]
        profile = np.ones(side)
        if self.blend != "uniform" and self.overlap:
            from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5
            ramp = np.minimum(from_edge / self.overlap, 1)
            profile = ramp if self.blend == "linear" else np.sin(np.pi / 2 * ramp) ** 2
        starts = [*range(0, length - side, side - self.overlap), length - side]
        extents, total = [slice(start, start + side) for start in starts], np.zeros(length)
        for extent in extents:
            total[extent] += profile
        return [Span(extent, (profile / total[extent]).astype(np.float32)) for extent in extents]


def _rounded_up(length: int) -> int:
    """Rounds a length up by at most a quarter, and to at least `MIN_TILE`."""
    step = max(SIDE_MULTIPLE, 2 ** length.bit_length() // 8)
    return max(MIN_TILE, math.ceil(length / step) * step)
