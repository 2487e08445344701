"""Writes packed data. Finished shards are kept, so that the same command resumes."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dn50_jax.console import log, progress_bar
from dn50_jax.data import packed
from dn50_jax.data.shards import MAX_OPEN_SHARDS, array_record, last_record, open_shard, write_shard
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import exists, is_remote, remove_partial_files, replacing, write_atomically
from dn50_jax.runtime import core_count

# The pixels in a shard. Shards are larger if there would otherwise be too many to keep open.
SHARD_PIXELS = 100_000_000


def pack(images: Sequence[StoredImage], folder: Path, workers: int | None = None) -> int:
    """Packs the images, and returns how many. Broken ones are reported and left out."""
    array_record()
    shards = _plan(images)
    _begin(folder, shards)
    interrupted = threading.Event()
    with progress_bar() as bar, ThreadPoolExecutor(workers or core_count()) as threads:
        task = bar.add_task("packing", total=len(images))

        def advance(count: int) -> None:
            if interrupted.is_set():
                raise InterruptedError
            bar.advance(task, count)

        try:
            entries = list(threads.map(lambda n: _shard(folder / n, shards[n], advance), shards))
        finally:
            interrupted.set()
    # A shard may have been written again since it was last opened.
    open_shard.cache_clear()
    _write_index(folder, dict(zip(shards, entries, strict=True)))
    return sum(map(len, entries))


def _plan(images: Sequence[StoredImage]) -> dict[str, list[StoredImage]]:
    groups: dict[int, list[StoredImage]] = {}
    pixels, total = 0, sum(image.area for image in images)
    size = max(SHARD_PIXELS, total // MAX_OPEN_SHARDS + 1)
    for image in images:
        groups.setdefault(pixels // size, []).append(image)
        pixels += image.area

    def name(number: int, group: list[StoredImage]) -> str:
        digest = hashlib.sha256(ascii([(i.name, i.stamp()) for i in group]).encode()).hexdigest()
        return f"{number:05}-{digest[:12]}{packed.SHARD_SUFFIX}"

    return {name(number, group): group for number, group in groups.items()}


def _begin(folder: Path, shards: Mapping[str, object]) -> None:
    if packed.is_pack(folder):
        if list(packed.read_index(folder)) != list(shards):
            raise UserError(f"{folder} holds a pack of other images; choose another output")
        if not is_remote(folder):
            remove_partial_files(folder)
    elif exists(folder) and any(not p.name.startswith(".") for p in folder.iterdir()):
        raise UserError(f"{folder} is not empty; choose another output")
    else:
        _write_index(folder, dict.fromkeys(shards))


def _write_index(folder: Path, shards: Mapping[str, object]) -> None:
    index = {"format_version": packed.PACK_VERSION, "shards": shards}
    write_atomically(folder / packed.INDEX_NAME, json.dumps(index).encode())


def _shard(path: Path, images: list[StoredImage], advance: Callable[[int], None]) -> list[Any]:
    """Writes a shard unless it exists, and returns its entries, which are also its last record."""
    if exists(path):
        advance(len(images))
        return json.loads(last_record(os.fspath(path)))
    entries: list[Any] = []

    def records() -> Iterator[bytes]:
        count = 0
        for image in images:
            advance(1)
            try:
                pixels, was_reduced = image.read_reduced()
            except UserError as error:
                log.warning("skipped: %s", error)
                continue
            entries.append((image.name, *pixels.shape[:2], count, was_reduced))
            for tile in packed.encode_tiles(pixels):
                yield tile
                count += 1
        yield json.dumps(entries).encode()

    with replacing(path) as partial:
        try:
            write_shard(partial, records())
        except RuntimeError as error:
            raise OSError(f"{path} could not be written ({error})") from None
    return entries
