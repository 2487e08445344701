"""Lists the images at a location, with their sizes, and decodes none."""

import functools
import itertools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.data.listing import LIST_SUFFIX, read_list
from dn50_jax.data.packed import is_pack, read_pack
from dn50_jax.data.stored import ImageFile, StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import as_path, is_remote
from dn50_jax.images import images_at, read_size

MAX_NAMED_PROBLEMS = 10
# Threads hide the waits of a network's file system. Each takes many files, to stay cheap.
THREADS, FILES_PER_TASK = 16, 64


def scan(location: str) -> list[StoredImage]:
    """A picture, a folder of them, packed data, a list, or `tfds:NAME`."""
    if location.startswith("tfds:"):
        from dn50_jax.data.tfds_images import read_tfds

        return read_tfds(location.removeprefix("tfds:"))
    path = as_path(location)
    root = path if is_remote(path) else path.resolve()
    if path.suffix.lower() == LIST_SUFFIX and not path.is_dir():
        return _listed(root)
    if path.is_dir() and is_pack(path):
        return read_pack(root)
    names = [name.as_posix() for name in images_at(path)]
    is_folder = root.is_dir()
    files = {f"{root.name}/{name}": root / name if is_folder else root for name in names}
    return _measured(files, path)


def _listed(path: Path) -> list[StoredImage]:
    @functools.cache
    def collection(location: str) -> dict[str, StoredImage]:
        return {image.name: image for image in scan(location)}

    entries = read_list(path)
    for location, name in entries:
        if not (name in collection(location) if name else as_path(location).exists()):
            raise UserError(f"{path} lists {name or location}, which does not exist")
    paths = [as_path(location) for location, name in entries if not name]
    # Named as in their common folder, so that what lies above it means nothing.
    levels = map(set, zip(*(file.parent.parts for file in paths), strict=False))
    depth = max(0, len(list(itertools.takewhile(lambda names: len(names) == 1, levels))) - 1)
    files = {"/".join(file.parts[depth:]): file for file in paths}
    members = [collection(location)[name] for location, name in entries if name]
    return [*(_measured(files, path) if files else []), *members]


def _measured(files: Mapping[str, Path], origin: Path) -> list[StoredImage]:
    """Reads every header, and reports the files that are no use."""

    def measure(name: str) -> StoredImage | UserError:
        try:
            return ImageFile(name, *read_size(files[name]), files[name])
        except UserError as error:
            return error

    names = list(files)
    tasks = (names[at : at + FILES_PER_TASK] for at in range(0, len(names), FILES_PER_TASK))
    with ThreadPoolExecutor(THREADS if is_remote(origin) else os.cpu_count()) as threads:
        parts = threads.map(lambda task: list(map(measure, task)), tasks)
        results = list(itertools.chain.from_iterable(parts))
    images = [result for result in results if isinstance(result, StoredImage)]
    problems = [result for result in results if isinstance(result, UserError)]
    if not images:
        raise UserError(f"{origin} holds no usable images: {problems[0]}")
    for problem in problems[:MAX_NAMED_PROBLEMS]:
        log.warning("skipped: %s", problem)
    if (more := len(problems) - MAX_NAMED_PROBLEMS) > 0:
        log.warning("skipped %d more unusable files in %s", more, origin)
    return images
