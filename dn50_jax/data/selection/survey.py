"""Computes a vector for every picture, in threads, with a progress bar and a cache."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax import hosts
from dn50_jax.console import log, progress_bar
from dn50_jax.data.selection.cache import open_cache
from dn50_jax.data.selection.encoder import BATCH
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.runtime import core_count

# Each thread holds several float64 copies of a picture, so memory limits their number.
THREADS = min(core_count(), 8)


def survey(
    images: Sequence[StoredImage],
    activity: str,
    kind: str,
    each: Callable[[np.ndarray], Any],
    together: Callable[[Sequence[Any]], ArrayLike] = np.array,
    pause: Callable[[], object] = bool,
) -> dict[int, np.ndarray]:
    """Each readable picture's vector, by index.

    `each` runs on one picture's pixels, and `together` turns a batch of its results into vectors.
    The hosts share the work, and all call `pause` equally often.
    """
    with open_cache(kind) as cache, progress_bar() as bar:
        stamps = {n: images[n].stamp() for n in hosts.own_share(range(len(images)))}
        found = {n: vector for n in stamps if (vector := cache.get(stamps[n])) is not None}
        missing = {number: images[number] for number in stamps if number not in found}
        log.info("%s %d images (%d more are cached)", activity, len(missing), len(found))
        task = bar.add_task(activity, total=len(missing))
        results = read_each(missing, each)
        for _ in range(0, hosts.longest_share(len(images)), BATCH):
            pause()
            if batch := dict(itertools.islice(results, BATCH)):
                vectors = np.asarray(together(list(batch.values())), np.float32)
                found.update(zip(batch, vectors, strict=True))
                cache.put({stamps[number]: found[number] for number in batch})
                bar.advance(task, len(batch))
    shared = hosts.gather_shares([found[n].tolist() if n in found else None for n in stamps])
    return {
        n: np.array(vector, np.float32) for n, vector in enumerate(shared) if vector is not None
    }


def read_each[T](
    images: Mapping[int, StoredImage], work: Callable[[np.ndarray], T]
) -> Iterator[tuple[int, T]]:
    """Runs `work` on each picture's pixels, in order. Unreadable ones are reported and skipped."""
    waiting = iter(images)
    running: collections.deque[tuple[int, Future[T]]] = collections.deque()
    with ThreadPoolExecutor(THREADS) as pool:
        while True:
            # Only a few at a time, which bounds both memory and the wait after Ctrl-C.
            for number in itertools.islice(waiting, 2 * THREADS - len(running)):
                running.append((number, pool.submit(lambda n: work(images[n].read()), number)))
            if not running:
                return
            number, result = running.popleft()
            try:
                yield number, result.result()
            except UserError as error:
                log.warning("%s; it is left out", error)
