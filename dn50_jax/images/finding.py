"""Lists the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.files import exists, is_remote
from dn50_jax.images.formats import FORMAT_NAMES, SUPPORTED, UNSUPPORTED


def find_images(folder: Path) -> list[Path]:
    """The pictures under a folder, readable or not, in order. Hidden files are passed over."""

    def walk(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        if (real := directory.resolve()) in ancestors:
            return
        if not os.access(directory, os.R_OK | os.X_OK):
            log.warning("%s cannot be opened, and is passed over", directory)
            return
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from walk(Path(entry.path), ancestors | {real})
            elif _is_picture(entry.name):
                yield Path(entry.path)

    return _in_bucket(folder) if is_remote(folder) else list(walk(folder, frozenset()))


def _in_bucket(folder: Path) -> list[Path]:
    """Lists a bucket's pictures from one listing of the tree, not a request for each object."""
    import fsspec

    bucket, root = fsspec.url_to_fs(os.fspath(folder))
    names = sorted(Path(name).relative_to(root) for name in bucket.find(root))
    visible = (name for name in names if not any(part.startswith(".") for part in name.parts))
    return [folder / name.as_posix() for name in visible if _is_picture(name.name)]


def _is_picture(name: str) -> bool:
    return name.lower().endswith((*SUPPORTED, *UNSUPPORTED))


def images_at(path: Path) -> dict[Path, Path]:
    """A folder's pictures by their paths within it, or one file by its name."""
    if not exists(path):
        raise UserError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return {Path(path.name): path}
    if not (found := find_images(path)):
        raise UserError(f"{path} holds no images; give a folder of {FORMAT_NAMES} files")
    return {Path(*file.parts[len(path.parts) :]): file for file in found}
