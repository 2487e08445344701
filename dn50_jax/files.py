"""Files on disk or in a bucket, written so that a failure never leaves half of one."""

import contextlib
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from dn50_jax.errors import UserError


def as_path(location: str | os.PathLike[str]) -> Path:
    """A local path, or for `gs://` one with the same methods."""
    if not is_remote(location):
        check_local(Path(location))
        return Path(os.path.expanduser(location))
    import fsspec.config
    from etils import epath

    # A remembered listing would hide what other hosts write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    try:
        fsspec.get_filesystem_class("gcs")
    except ImportError:
        raise UserError(f"{location} needs the gcs extra: pip install 'dn50_jax[gcs]'") from None
    return cast(Path, epath.Path(location))


def check_local(path: Path) -> None:
    """A Path reads an address as a folder called `gs:`, and would write there."""
    if address := re.match(r"(\w\w+):/(.*)", path.as_posix()):
        raise UserError(f"{address[1]}://{address[2]} cannot be used here; give a local path")


def is_remote(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith("gs://")


@contextlib.contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """The file itself, or a passing copy of one in a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
        yield copy


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write, which takes `path`'s place if all goes well."""
    if is_remote(path):
        # An object appears in a bucket only once it is whole.
        with tempfile.TemporaryDirectory() as folder:
            yield (staged := Path(folder, path.name))
            path.write_bytes(staged.read_bytes())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def append(path: Path, content: bytes) -> None:
    if is_remote(path):
        # An object cannot grow.
        path.write_bytes(path.read_bytes() + content)
    else:
        with path.open("ab") as file:
            file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Those that `replacing` had no chance to remove, because its process was killed."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()
