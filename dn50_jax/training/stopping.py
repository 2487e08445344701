"""SIGTERM and Ctrl-C, on any host, ask every host to save after the same step."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator

import jax
from jax.experimental import multihost_utils


class Stopped(Exception):
    """Training was asked to stop, and has saved."""


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function to call between steps, which says whether to stop.

    A second Ctrl-C stops at once, without waiting for the checkpoint.
    """
    requested, steps, is_alone = threading.Event(), itertools.count(), jax.process_count() == 1

    def request_stop(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()
        if not is_alone:
            os.kill(os.getpid(), signal.SIGTERM)

    def must_stop() -> bool:
        if is_alone:
            return requested.is_set()
        return multihost_utils.reached_preemption_sync_point(next(steps))

    # With several hosts, JAX's runtime catches SIGTERM and makes them agree on a step to stop at.
    numbers = (signal.SIGINT, signal.SIGTERM) if is_alone else (signal.SIGINT,)
    in_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, request_stop) for number in numbers if in_main_thread}
    try:
        yield must_stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
