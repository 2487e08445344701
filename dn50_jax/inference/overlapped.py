"""Lets reading and writing go on while the device computes."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def one_ahead(
    work: Callable[[Item], Loaded], items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Loaded]]]:
    """Runs `work` in a thread, on the item after the one that the caller has.

    Chained after a lazy computation, it instead works on the item before the one being computed.
    """
    queue: collections.deque[tuple[Item, Future[Loaded]]] = collections.deque()
    with ThreadPoolExecutor(1) as thread:
        for item in items:
            queue.append((item, thread.submit(work, item)))
            if len(queue) > 1:
                yield queue.popleft()
        yield from queue
