"""A cache on disk for scores and embeddings, so that no picture is scored twice."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.runtime import cache_directory

# Raise it when a change to the code changes scores or embeddings.
VERSION = 2


class Cache:
    """Float32 vectors of one kind, keyed by their pictures' stamps."""

    def __init__(self, database: sqlite3.Connection, kind: str) -> None:
        self._database, self._kind = database, kind

    def get(self, stamp: str) -> np.ndarray | None:
        query = "SELECT vector FROM vectors WHERE key = ?"
        row = self._database.execute(query, [self._key(stamp)]).fetchone()
        return None if row is None else np.frombuffer(row[0], np.float32)

    def put(self, vectors: dict[str, np.ndarray]) -> None:
        """Stores vectors by stamp. They are on disk when this returns."""
        rows = [(self._key(stamp), vector.tobytes()) for stamp, vector in vectors.items()]
        with self._database:
            self._database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    def _key(self, stamp: str) -> bytes:
        return hashlib.sha256(ascii((VERSION, self._kind, stamp)).encode()).digest()


@contextlib.contextmanager
def open_cache(kind: str) -> Iterator[Cache]:
    path = Path(cache_directory()) / "selection.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector)")
            yield Cache(database, kind)
    except sqlite3.Error as error:
        raise UserError(
            f"the cache {path} cannot be used ({error}); delete it, or set DN50_CACHE to a folder"
        ) from None
