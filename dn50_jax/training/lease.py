"""A lock for buckets, which have none: a file that its holder keeps rewriting."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from dn50_jax.console import log

BEAT_SECONDS = 5.0
# A holder that has missed this many beats is taken to be dead.
MISSED_BEATS = 6


@contextlib.contextmanager
def lease(path: Path) -> Iterator[None]:
    """Raises BlockingIOError if another process holds it. No clocks need to agree."""
    own, released = uuid.uuid4().hex, threading.Event()

    def holder() -> str:
        try:
            return path.read_text()
        except FileNotFoundError:
            return ""

    def keep_beating() -> None:
        while not released.wait(BEAT_SECONDS):
            # A bucket's client has errors of its own kinds, and the next beat may get through.
            with contextlib.suppress(Exception):
                if not holder().startswith(own):
                    log.error("another process has taken over %s", path.parent)
                    # Even a last save would now write into the other's run.
                    os._exit(1)
                path.write_text(f"{own} {time.monotonic()}")

    if seen := holder():
        log.info("waiting to see whether another process is training in %s", path.parent)
        for _ in range(MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            if holder() not in (seen, ""):
                raise BlockingIOError
    path.write_text(own)
    # Of two that came at once, the later has overwritten the earlier by now.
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
