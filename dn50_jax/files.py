"""Files on disk or in a bucket, written so that a failure never leaves half of one."""

import contextlib
import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from dn50_jax.errors import UserError


def as_path(location: str | os.PathLike[str]) -> Path:
    """A local `Path`, or for a `gs://` address an object with the same methods."""
    if not is_remote(location):
        check_local(Path(location))
        return Path(os.path.expanduser(location))
    import fsspec.config
    from etils import epath

    # A cached listing would hide the files that other hosts write.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    try:
        fsspec.get_filesystem_class("gcs")
    except ImportError:
        raise UserError(f"{location} needs the gcs extra: pip install 'dn50_jax[gcs]'") from None
    return cast(Path, epath.Path(location))


def check_local(path: Path) -> None:
    """Refuses a URL, which `Path` would take for a folder called `gs:` and write into."""
    if address := re.match(r"(\w\w+):/(.*)", path.as_posix()):
        raise UserError(f"{address[1]}://{address[2]} cannot be used here; give a local path")


def is_remote(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith("gs://")


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, raises if it cannot tell, as in a folder that may not be opened."""
    if is_remote(path):
        return path.exists()
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


@contextlib.contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """Yields a local path: the file itself, or a temporary copy if it is in a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
        yield copy


class _Watched(io.RawIOBase):
    """Remembers a failed read, which a decoder would otherwise report as a damaged file."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self.name = file, name
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readall(self) -> bytes:
        return self.read(-1)

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except Exception as error:
            self.failure = error
            raise

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)


@contextlib.contextmanager
def open_remote(path: Path, block_size: int) -> Iterator[BinaryIO]:
    """Opens an object in a bucket, to be read in blocks. The bucket's errors reach the caller."""
    import fsspec

    with fsspec.open(os.fspath(path), block_size=block_size) as file:
        watched = _Watched(file, os.fspath(path))
        try:
            yield cast(BinaryIO, watched)
        finally:
            if watched.failure:
                raise watched.failure


@contextlib.contextmanager
def replacing(path: Path, *, can_be_redone: bool = False) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` if the block succeeds.

    The content is synced to the disk first. That takes far longer than writing a small picture, so
    it is skipped for a new file that `can_be_redone` after a power cut.
    """
    if is_remote(path):
        # An object appears in a bucket only once it is whole.
        with tempfile.TemporaryDirectory() as folder:
            yield (staged := Path(folder, path.name))
            path.write_bytes(staged.read_bytes())
        return
    # If `path` is a symbolic link, the file that it points to is replaced, and the link stays.
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        if (is_replaced := path.is_file()) or not can_be_redone:
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        if is_replaced:
            _inherit(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _inherit(old: Path, new: Path) -> None:
    """Copies the old file's owner, permissions and extended attributes, where that is allowed."""
    status, written = old.stat(), new.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, owner, group)
    with contextlib.suppress(OSError):
        shutil.copystat(old, new)
    os.utime(new, ns=(written.st_atime_ns, written.st_mtime_ns))


def check_can_write(paths: Iterable[Path]) -> None:
    """Refuses, before any work is done, paths that `replacing` would fail to write."""
    folders = set()
    for path in paths:
        if path.is_dir():
            raise UserError(f"{path} is a folder, where a result needs a file; choose another path")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise UserError(f"{path} is write-protected; choose another path")
        folders.add(path.resolve().parent if path.is_symlink() else path.absolute().parent)
    for folder in {nearest_existing(folder) for folder in folders}:
        if not folder.is_dir():
            raise UserError(f"{folder} is a file, where the results need a folder")
        try:
            # Permissions do not show a read-only disk, so only a trial can tell.
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            cause = error.strerror
            raise UserError(f"{folder} cannot be written ({cause}); choose another path") from None


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def append(path: Path, content: bytes) -> None:
    if is_remote(path):
        # A bucket cannot append to an object.
        path.write_bytes(path.read_bytes() + content)
    else:
        with path.open("ab") as file:
            file.write(content)


def remove_partial_files(folder: Path) -> None:
    """Deletes the temporary files that `replacing` left behind when its process was killed."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        partial.unlink()
