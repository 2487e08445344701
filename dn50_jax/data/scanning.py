"""Lists the images at a location, with their sizes, without decoding them."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.data.listing import LIST_SUFFIX, read_list
from dn50_jax.data.packed import is_pack, read_pack
from dn50_jax.data.stored import StoredImage, images_in_file
from dn50_jax.errors import UserError
from dn50_jax.files import as_path, exists, is_remote
from dn50_jax.images import images_at
from dn50_jax.runtime import core_count

MAX_NAMED_PROBLEMS = 10
# Threads hide the latency of a network file system. Each task has many files, to cut overhead.
BUCKET_THREADS, FILES_PER_TASK = 32, 64


def scan(location: str, within: tuple[Path, ...] = ()) -> list[StoredImage]:
    """Lists the images in a file, a folder, packed data, a list, or `tfds:NAME`.

    `within` holds the lists that led here, so that a list that includes itself is found.
    """
    if location.startswith("tfds:"):
        from dn50_jax.data.tfds_images import read_tfds

        return read_tfds(location.removeprefix("tfds:"))
    path = as_path(location)
    root = path if is_remote(path) else path.resolve()
    if path.suffix.lower() == LIST_SUFFIX and not path.is_dir():
        return _listed(root, within)
    if path.is_dir() and is_pack(path):
        return read_pack(root)
    names = [name.as_posix() for name in images_at(path)]
    if root.is_dir():
        return _measured({f"{root.name}/{name}": root / name for name in names}, path)
    return _measured({f"{root.parent.name}/{path.name}": root}, path)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    per_task: int = FILES_PER_TASK,
    threads: int | None = None,
) -> list[Result]:
    tasks = itertools.batched(items, per_task, strict=False)
    with ThreadPoolExecutor(threads or core_count()) as pool:
        parts = pool.map(lambda task: list(map(function, task)), tasks)
        return list(itertools.chain.from_iterable(parts))


def _listed(path: Path, within: tuple[Path, ...]) -> list[StoredImage]:
    if path in within:
        raise UserError(f"{path} lists itself, by a line of {within[-1]}; remove that line")

    @functools.cache
    def collection(location: str) -> dict[str, StoredImage]:
        images = scan(location, (*within, path))
        return {key: image for image in images for key in (image.name, image.reference()[-1])}

    entries = read_list(path)
    for location, name in entries:
        if not (name in collection(location) if name else exists(as_path(location))):
            raise UserError(f"{path} lists {name or location}, which does not exist")
    paths = [as_path(location) for location, name in entries if not name]
    # Files are named from their common folder on, so that the folders above it do not matter.
    levels = map(set, zip(*(file.parent.parts for file in paths), strict=False))
    depth = max(0, len(list(itertools.takewhile(lambda names: len(names) == 1, levels))) - 1)
    files = {"/".join(file.parts[depth:]): file for file in paths}
    members = [collection(location)[name] for location, name in entries if name]
    return [*(_measured(files, path) if files else []), *members]


def _measured(files: Mapping[str, Path], origin: Path) -> list[StoredImage]:
    """Reads every file's header, and reports the files that cannot be used."""

    def measure(name: str) -> list[StoredImage] | UserError:
        try:
            return images_in_file(name, files[name])
        except UserError as error:
            return error

    threads = BUCKET_THREADS if is_remote(origin) else None
    results = map_in_threads(measure, list(files), threads=threads)
    images = [image for result in results if isinstance(result, list) for image in result]
    problems = [result for result in results if isinstance(result, UserError)]
    if not images:
        raise UserError(f"{origin} holds no usable images: {problems[0]}")
    for problem in problems[:MAX_NAMED_PROBLEMS]:
        log.warning("skipped: %s", problem)
    if (more := len(problems) - MAX_NAMED_PROBLEMS) > 0:
        log.warning("skipped %d more unusable files in %s", more, origin)
    return images
