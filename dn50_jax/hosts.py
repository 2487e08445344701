"""Coordinates the processes of a run on several hosts. Process 0 is called the leader.

Everything here also works in a single process.
"""

import contextlib
import json
import logging
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from dn50_jax.console import log
from dn50_jax.errors import UserError

SETTINGS = ("DN50_COORDINATOR", "DN50_PROCESSES", "DN50_PROCESS")
# EX_IOERR, for a transient fault: a bucket, the network or another host failed, so a restart may
# succeed.
PASSING_FAULT_STATUS = 74
# Errors from a mistake in a recipe or in code, which a restart would only repeat.
_MISTAKES = (
    UserError, ArithmeticError, AssertionError, AttributeError, ImportError, LookupError,
    MemoryError, NameError, TypeError,
)  # fmt: skip


@contextlib.contextmanager
def connected(*, stops_itself: bool) -> Iterator[None]:
    """Joins the other processes. All but the leader then log only warnings and errors.

    With `stops_itself`, SIGTERM does not end the process, so that the caller can save and stop.
    """
    jax.config.update("jax_enable_preemption_service", stops_itself)
    _connect()
    if not is_leader():
        log.setLevel(logging.WARNING)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError):
            log.error("%s", error)
        else:
            log.error("stopped by a fault, here or on another host; start all hosts again")
            traceback.print_exc()
        # An orderly exit would wait for hosts that may be waiting for this one.
        os._exit(PASSING_FAULT_STATUS if is_passing(error) else 1)


def is_passing(error: BaseException) -> bool:
    """Whether an error is transient, so that the same command might succeed later.

    Bucket clients and JAX's runtime have exception types of their own, so an unknown type counts as
    transient.
    """
    if isinstance(error, OSError) and type(error).__module__ == "builtins":
        return isinstance(error, ConnectionError | TimeoutError)
    return not (isinstance(error, _MISTAKES) or "out of memory" in str(error).lower())


def _connect() -> None:
    """Uses the DN50_* variables if they are set. JAX detects TPU hosts, GKE and Slurm by itself."""
    address, count, index = values = [os.environ.get(name) for name in SETTINGS]
    if any(values) and not (address and f"{count}".isdigit() and f"{index}".isdigit()):
        raise UserError(f"set {', '.join(SETTINGS)} together: HOST:PORT, a count and an index")
    try:
        if address and count and index:
            jax.distributed.initialize(
                address, int(count), int(index), coordinator_bind_address=_bound(address)
            )
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise UserError(f"found no cluster ({error}); set {', '.join(SETTINGS)}") from None


def _bound(address: str) -> str | None:
    """The address for the coordinator to listen on. One on loopback listens only there."""
    return address if address.startswith(("127.", "localhost:")) else None


def is_leader() -> bool:
    return jax.process_index() == 0


def own_share[T](items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def longest_share(count: int) -> int:
    return -(-count // jax.process_count())


def gather(value: Any) -> list[Any]:
    """Collects a JSON-serialisable value from every process, in order. It waits for them all."""
    if jax.process_count() == 1:
        return [value]
    encoded = np.frombuffer(json.dumps(value).encode(), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(encoded)))
    padded = multihost_utils.process_allgather(np.pad(encoded, (0, lengths.max() - len(encoded))))
    return [json.loads(bytes(row[:length])) for row, length in zip(padded, lengths, strict=True)]


def gather_shares(results: Sequence[Any]) -> list[Any]:
    """Collects the results for every process's `own_share`, in the original order of the items."""
    shares = gather(list(results))
    return [shares[n % len(shares)][n // len(shares)] for n in range(sum(map(len, shares)))]


def together[T](work: Callable[[], T]) -> T:
    """Runs `work` on every process. If it fails on one, it fails on all, with that message."""
    try:
        result = work()
    except (UserError, OSError) as error:
        gather((str(error), is_passing(error)))
        raise
    for message, may_pass in filter(None, gather(None)):
        raise (ConnectionError if may_pass else UserError)(message)
    return result


def on_leader(work: Callable[[], object]) -> None:
    """Runs `work` on the leader, while the others wait for it."""
    together(work if is_leader() else lambda: None)


def ask_leader[T](question: Callable[[], T]) -> T:
    """Runs `question` on the leader, and gives every process its JSON-serialisable answer.

    If each host looked for itself, a shared disk might show some of them an older state.
    """
    return gather(together(question if is_leader() else lambda: None))[0]
