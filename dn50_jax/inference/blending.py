"""Cuts a picture into tiles for each network, and blends the denoised tiles into one picture."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dn50_jax.inference.batching import Tile
from dn50_jax.inference.edge_fusion import fuse_by_edges
from dn50_jax.inference.gaps import fill_gaps
from dn50_jax.inference.members import LoadedMember
from dn50_jax.inference.preparation import Prepared
from dn50_jax.inference.tiling import Span
from dn50_jax.pixels import to_unit


class Place(NamedTuple):
    """Where a denoised tile is added, and with what weight."""

    canvas: int
    rows: Span
    columns: Span
    weight: float


class Blend:
    """Adds tiles up into the weighted mean of the members' results, or their fusion by edges."""

    def __init__(
        self, picture: Prepared, shares: Mapping[LoadedMember, float], *, by_edges: bool
    ) -> None:
        self._shape, self._shares = picture.stretched.shape, list(shares.values())
        # Fusion by edges compares two whole results, so each needs a canvas of its own.
        self._by_edges = by_edges
        self._canvases: dict[int, np.ndarray] = {}
        self.tiles: list[tuple[Place, Tile]] = []
        for index, (member, share) in enumerate(shares.items()):
            canvas, weight = (index, 1) if self._by_edges else (0, share)
            self.tiles += _tiles(picture, member, canvas, weight / len(member.grids))

    def add(self, place: Place, output: np.ndarray) -> None:
        canvas, rows, columns, weight = place
        if canvas not in self._canvases:
            self._canvases[canvas] = np.zeros(self._shape, np.float32)
        inside, channels = output[: len(rows.weights), : len(columns.weights)], self._shape[-1]
        if inside.shape[-1] > channels:
            inside = (inside[..., :1] + inside[..., 1:2] + inside[..., 2:]) / 3
        # Repeating the weights for each channel is far quicker than broadcasting them.
        across = (columns.weights * weight).repeat(channels)
        shares = np.outer(rows.weights, across).reshape(inside.shape)
        self._canvases[canvas][rows.extent, columns.extent] += inside * shares

    def take(self) -> np.ndarray:
        """Returns the result, with white at 1, and forgets it, since it may be very large."""
        if self._by_edges:
            return fuse_by_edges(self._canvases.pop(0), self._canvases.pop(1), self._shares[0])
        return self._canvases.pop(0)


def _tiles(
    picture: Prepared, member: LoadedMember, canvas: int, weight: float
) -> Iterator[tuple[Place, Tile]]:
    (height, width, channels), sigma = picture.stretched.shape, float(member.sigma_for(picture))

    def cut(rows: Span, columns: Span, shape: tuple[int, int]) -> np.ndarray:
        piece = to_unit(picture.stretched[rows.extent, columns.extent])
        if picture.gaps is not None:
            piece = fill_gaps(piece, picture.gaps[rows.extent, columns.extent])
        if piece.shape[:2] != shape:
            missing = (0, shape[0] - piece.shape[0]), (0, shape[1] - piece.shape[1]), (0, 0)
            piece = np.pad(piece, missing, "reflect")
        return member.as_trained(piece, sigma)

    for grid in (grid.for_image(height, width) for grid in member.grids):
        shape = grid.tile_shape(height, width)
        # An RGB network gets a grey picture in all three channels.
        sent_as = (*shape, max(channels, member.config.channels))
        for rows, columns in grid.tiles(height, width):
            tile = Tile(member.runner, sent_as, sigma, functools.partial(cut, rows, columns, shape))
            yield Place(canvas, rows, columns, weight), tile
