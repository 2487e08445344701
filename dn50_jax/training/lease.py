"""A lock for buckets, which have no locks: a file that its holder rewrites as a heartbeat."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from dn50_jax.console import log

BEAT_SECONDS = 5.0
# A holder that has missed this many heartbeats is presumed dead.
MISSED_BEATS = 6


@contextlib.contextmanager
def lease(path: Path) -> Iterator[None]:
    """Holds the lock, or raises BlockingIOError if another process does. Clocks need not agree."""
    own, released = uuid.uuid4().hex, threading.Event()

    def holder() -> str:
        try:
            return path.read_text()
        except FileNotFoundError:
            return ""

    def keep_beating() -> None:
        while not released.wait(BEAT_SECONDS):
            # A bucket's client has its own exception types, and the next heartbeat may get through.
            with contextlib.suppress(Exception):
                if not holder().startswith(own):
                    log.error("another process has taken over %s", path.parent)
                    # Even a last checkpoint would now write into the other process's run.
                    os._exit(1)
                path.write_text(f"{own} {time.monotonic()}")

    if seen := holder():
        log.info("waiting to see whether another process is training in %s", path.parent)
        for _ in range(MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            if holder() not in (seen, ""):
                raise BlockingIOError
    path.write_text(own)
    # If two processes wrote at once, the later one has overwritten the earlier after this wait.
    time.sleep(BEAT_SECONDS)
    if holder() != own:
        raise BlockingIOError
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        with contextlib.suppress(Exception):
            if holder().startswith(own):
                path.unlink()
