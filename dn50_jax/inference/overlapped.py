"""Lets reading and writing go on while the device computes."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def one_ahead[Item, Loaded](
    work: Callable[[Item], Loaded], items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Loaded]]]:
    """Yields each item with the future result of `work`, which runs in a thread, one item ahead.

    If `items` is itself a lazy computation, `work` on one item overlaps with computing the next.
    """
    queue: collections.deque[tuple[Item, Future[Loaded]]] = collections.deque()
    with ThreadPoolExecutor(1) as pool:
        for item in items:
            queue.append((item, pool.submit(work, item)))
            if len(queue) > 1:
                yield queue.popleft()
        yield from queue


def in_background[Item](items: Iterable[Item], stop: Callable[[], None]) -> Generator[Item]:
    """Produces each item in a thread, while the caller is using the previous one."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        try:
            coming = pool.submit(_take_one, iterator)
            while taken := coming.result():
                coming = pool.submit(_take_one, iterator)
                yield taken.pop()
        except BaseException:
            stop()
            raise


def _take_one[Item](iterator: Iterator[Item]) -> list[Item]:
    return list(itertools.islice(iterator, 1))
