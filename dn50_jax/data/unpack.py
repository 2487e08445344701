"""Takes the PNG files out of an archive, and nothing else: no links, owners or permissions."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from dn50_jax.errors import UserError
from dn50_jax.files import replacing

CHUNK_BYTES = 2**20
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)

# An archive member's name, size in bytes, and content.
type _Member = tuple[str, int, IO[bytes]]


def unpack(archive: Path, folder: Path) -> list[str]:
    """Unpacks the PNG files, and returns their names.

    Each is written atomically, and not again if it is already there.
    """
    members = _zip_members if archive.suffix == ".zip" else _tar_members
    names = []
    try:
        for name, size, content in members(archive):
            if Path(name).anchor or ".." in Path(name).parts:
                raise UserError(
                    f"{archive} would write {name} outside {folder}; "
                    "delete it, and get it from another source"
                )
            if name.lower().endswith(".png"):
                _write_once(folder / name, size, content)
                names.append(name)
    except _DAMAGE:
        archive.unlink()
        raise UserError(f"{archive} is damaged, so it was discarded; try again") from None
    if not names:
        raise UserError(f"{archive} holds no PNG files; delete it, and get it from another source")
    return names


def _write_once(path: Path, size: int, content: IO[bytes]) -> None:
    if not (path.exists() and path.stat().st_size == size):
        with replacing(path) as partial, partial.open("wb") as file:
            shutil.copyfileobj(content, file)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            with opened.open(member) as content:
                yield member.filename, member.file_size, content


def _tar_members(archive: Path) -> Iterator[_Member]:
    # Its only checksum is at its end, and is checked before any picture is written.
    with gzip.open(archive) as whole:
        while whole.read(CHUNK_BYTES):
            pass
    with tarfile.open(archive, "r:gz") as opened:
        for member in opened:
            if member.isfile() and (content := opened.extractfile(member)):
                yield member.name, member.size, content
