"""Packed data: ArrayRecord shards of small lossless tiles, so that a crop reads only a few."""

import dataclasses
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dn50_jax.data import shards
from dn50_jax.data.stored import Pixels, StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import exists, is_remote

PACK_VERSION = 2
INDEX_NAME, SHARD_SUFFIX = "pack.json", ".array_record"
TILE = 128


def encode_tiles(pixels: np.ndarray) -> Iterator[bytes]:
    """An image's tiles, in raster order.

    Rows are stored as differences, which compress far better.
    """
    for top, left in itertools.product(*(range(0, side, TILE) for side in pixels.shape[:2])):
        tile = pixels[top : top + TILE, left : left + TILE]
        yield np.diff(tile, axis=0, prepend=np.uint8(0)).tobytes()


@dataclasses.dataclass(frozen=True, slots=True)
class PackedImage(StoredImage):
    shard: str
    first_record: int
    # Whether the original had more than 8 bits, and so was stretched to its own range.
    was_reduced: bool = False

    is_tiled = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.height, self.width, 3

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        rows, columns = range(self.height)[region[0]], range(self.width)[region[1]]
        pixels = np.empty((len(rows), len(columns), 3), np.uint8)
        bands, strips = list(_overlaps(rows)), list(_overlaps(columns))
        tiles_across = math.ceil(self.width / TILE)
        numbers = [[row * tiles_across + column for column, *_ in strips] for row, *_ in bands]
        records = self._records(numbers) if pixels.size else {}
        for (row, down, own_rows), (column, across, own_columns) in itertools.product(
            bands, strips
        ):
            tile = np.frombuffer(records[row * tiles_across + column], np.uint8)
            differences = tile.reshape(min(TILE, self.height - row * TILE), -1, 3)
            sums = differences[: own_rows.stop, own_columns].cumsum(0, np.uint8)
            pixels[down, across] = sums[own_rows]
        return pixels

    def _records(self, rows: list[list[int]]) -> dict[int, bytes]:
        """Reads the tiles with these numbers, and perhaps others between them."""
        spans = [(row[0], row[-1] + 1) for row in rows]
        if is_remote(self.shard):
            # Fetching the tiles between the rows takes less time than another request.
            spans = [(spans[0][0], spans[-1][1])]
        records: dict[int, bytes] = {}
        for start, stop in spans:
            span = self.first_record + start, self.first_record + stop
            records.update(enumerate(shards.read_records(self.shard, *span), start))
        return records

    def read(self) -> np.ndarray:
        return self[:, :]

    def read_reduced(self) -> tuple[np.ndarray, bool]:
        return self.read(), self.was_reduced

    def sites(self) -> list[Pixels]:
        return [self]

    def reference(self) -> tuple[str, ...]:
        return os.path.dirname(self.shard), self.name

    def stamp(self) -> str:
        # A shard's name contains a hash of its source images' stamps, so it changes with them.
        return f"{os.path.basename(self.shard)} {self.first_record}"


def _overlaps(wanted: range) -> Iterator[tuple[int, slice, slice]]:
    """For each tile that `wanted` overlaps: its index, and the overlap as a slice of each."""
    for start in range(wanted.start - wanted.start % TILE, wanted.stop, TILE):
        low, high = max(start, wanted.start), min(start + TILE, wanted.stop)
        in_wanted = slice(low - wanted.start, high - wanted.start)
        yield start // TILE, in_wanted, slice(low - start, high - start)


def is_pack(folder: Path) -> bool:
    return exists(folder / INDEX_NAME)


def read_index(folder: Path) -> dict[str, list[Any] | None]:
    """Each shard's images, as fields of `PackedImage`. The values are None until packing ends."""
    try:
        index = json.loads((folder / INDEX_NAME).read_bytes())
        version, contents = index["format_version"], index["shards"]
    except ValueError, KeyError, TypeError:
        raise UserError(f"{folder / INDEX_NAME} is not the index of packed data") from None
    if version > PACK_VERSION:
        raise UserError(f"{folder} has format {version}; upgrade dn50_jax")
    return contents


def read_pack(folder: Path) -> list[StoredImage]:
    images: list[StoredImage] = []
    for name, entries in read_index(folder).items():
        if entries is None or not exists(folder / name):
            raise UserError(f"{folder} is not whole; the same `dn50 data pack` finishes it")
        shard = os.fspath(folder / name)
        if not is_remote(shard):
            # Opening it finds a truncated copy now, and not hours into the run.
            shards.open_shard(shard)
        images += (PackedImage(label, h, w, shard, *rest) for label, h, w, *rest in entries)
    return images
