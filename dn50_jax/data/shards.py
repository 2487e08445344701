"""ArrayRecord files, on a disk or in a bucket. No other module imports that library."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from dn50_jax.errors import UserError
from dn50_jax.files import is_remote

MAX_OPEN_SHARDS = 256
# Each record is compressed on its own, so that it can be read on its own.
WRITER_OPTIONS = "group_size:1,zstd:1"
# Consecutive records are fetched in one request, up to this size.
READER_OPTIONS = "readahead_buffer_size:64M"
READ_BUFFER_BYTES = 2**15

# The library's errors are only text. These match how Google's client reports a failure.
_REFUSED = re.compile(r"Permanent error")
_GAVE_UP = re.compile(r"Retry policy exhausted|Too many transient|curl", re.IGNORECASE)


def array_record() -> ModuleType:
    try:
        from array_record.python import array_record_module
    except ImportError:
        raise UserError(
            "packed and TFDS data need array-record, which has no build for Windows; "
            "give a folder of images, or use WSL"
        ) from None
    return array_record_module


def write_shard(path: Path, records: Iterable[bytes]) -> None:
    writer = array_record().ArrayRecordWriter(os.fspath(path), WRITER_OPTIONS)
    for record in records:
        writer.write(record)
    writer.close()


def read_records(shard: str, start: int, stop: int) -> list[bytes]:
    """The records from `start` up to `stop`. In a bucket, they take one request."""
    reader = open_shard(shard)
    try:
        return reader.read(start, stop)
    except (RuntimeError, IndexError) as error:
        raise _failure(shard, error) from None


def last_record(shard: str) -> bytes:
    count = open_shard(shard).num_records()
    return read_records(shard, count - 1, count)[0]


@functools.lru_cache(MAX_OPEN_SHARDS)
def open_shard(shard: str) -> Any:
    library = array_record()
    if is_remote(shard):
        _allow_many_open_files()
    else:
        # Opening it here reports a missing or forbidden file as such, and not as damaged.
        open(shard, "rb").close()
    try:
        reader = library.ArrayRecordReader(
            shard, READER_OPTIONS, file_reader_buffer_size=READ_BUFFER_BYTES
        )
        if not reader.ok():
            # The reader raises the cause only when it is closed.
            reader.close()
    except RuntimeError as error:
        raise _failure(shard, error) from None
    return reader


def _failure(shard: str, error: Exception) -> OSError:
    cause = " ".join(str(error).split())
    if is_remote(shard) and _REFUSED.search(cause):
        return OSError(f"{shard} cannot be read ({cause}); check its address and your access")
    if is_remote(shard) and _GAVE_UP.search(cause):
        return ConnectionError(f"{shard} could not be reached ({cause}); start again later")
    return OSError(
        f"{shard} is damaged ({cause}); delete it, and the same `dn50 data pack` writes it again"
    )


@functools.cache
def _allow_many_open_files() -> None:
    """Raises the limit on open files, usually 1,024, as each shard in a bucket holds sockets."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        wanted = max(soft, 32 * MAX_OPEN_SHARDS)
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
