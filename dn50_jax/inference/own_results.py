"""Remembers the files that dn50 wrote, since only those may be replaced without asking.

The record is kept in the cache, so nothing is added to the results or their folders. If it is lost,
or a result has since been edited or moved, the file counts as the user's own.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from dn50_jax.errors import UserError
from dn50_jax.runtime import cache_directory


def remember(result: Path) -> None:
    record, stamp = _record_and_stamp(result)
    # An unwritable cache must not turn finished work into a failure.
    with contextlib.suppress(OSError):
        record.parent.mkdir(parents=True, exist_ok=True)
        with record.open("ab") as file:
            file.write(stamp + b"\n")


def check_replaceable(targets: Iterable[Path]) -> None:
    """Refuses to go on if any target exists and is not an unchanged result of dn50's."""
    stamps_in = functools.cache(_read_stamps)
    found = {target: _record_and_stamp(target) for target in targets if target.exists()}
    if others := [
        path for path, (record, stamp) in found.items() if stamp not in stamps_in(record)
    ]:
        more = f" and {len(others) - 1} more" if others[1:] else ""
        raise UserError(
            f"this would replace {others[0]}{more}, which dn50 has no record of writing; "
            "choose another output, or add --overwrite"
        )


def _record_and_stamp(path: Path) -> tuple[Path, bytes]:
    """The path of the record for a file's folder, and the file's line in that record."""
    real, status = path.resolve(), path.stat()
    stamp = _digest(f"{real.name} {status.st_size} {status.st_mtime_ns}")
    return Path(cache_directory(), "results", _digest(str(real.parent))), stamp.encode()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]


def _read_stamps(record: Path) -> set[bytes]:
    try:
        return set(record.read_bytes().split())
    except OSError:
        return set()
