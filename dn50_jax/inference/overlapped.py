"""Lets reading and writing go on while the device computes."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def one_ahead(
    work: Callable[[Item], Loaded], items: Iterable[Item], threads: int = 1
) -> Iterator[tuple[Item, Future[Loaded]]]:
    """Runs `work` in a thread, on the item after the one that the caller has.

    Chained after a lazy computation, it instead works on the item before the one being computed.
    With two `threads`, it does not wait for one item's end to start on the next.
    """
    queue: collections.deque[tuple[Item, Future[Loaded]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            queue.append((item, pool.submit(work, item)))
            if len(queue) > 1:
                yield queue.popleft()
        yield from queue
