"""Lists the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.images.picture import FORMAT_NAMES, SUPPORTED, UNSUPPORTED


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
            elif entry.name.lower().endswith(SUPPORTED + UNSUPPORTED):
                yield Path(entry.path)

    return list(walk(folder, frozenset()))


def images_at(path: Path) -> dict[Path, Path]:
    """A folder's pictures by their paths within it, or one file by its name."""
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return {Path(path.name): path}
    if not (found := find_images(path)):
        raise UserError(f"{path} holds no images; give a folder of {FORMAT_NAMES} files")
    return {file.relative_to(path): file for file in found}
