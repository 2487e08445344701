"""Gathers the tiles of many pictures into batches, and hands back their results in order."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.inference.budget import explaining_exhaustion
from dn50_jax.inference.runner import Program, Runner, Shape

# The number of batches in flight. With two, a CPU's cores do not sit waiting for each other, and an
# accelerator computes one batch while the other is being cut or copied.
THREADS = 2
# A batch that needs more scratch memory than this does not run beside another such batch.
PAIRED_BYTES = 2**29


class Tile(NamedTuple):
    runner: Runner
    shape: Shape
    sigma: float
    # Returns the tile's pixels. It is called only when the batch starts, to save memory.
    cut: Callable[[], np.ndarray]


def run_in_batches[Label](
    items: Iterable[tuple[Label, Tile | None]],
) -> Iterator[tuple[Label, np.ndarray | UserError | None]]:
    """Yields each label with its denoised tile or its error, in order.

    An item with no tile is passed through in its place. The function reads ahead by one batch for
    each thread, plus one.
    """
    with contextlib.closing(_Queue()) as queue:
        for label, tile in items:
            queue.add(label, tile)
            if queue.backlog >= THREADS + 1:
                while queue.backlog > THREADS:
                    yield queue.take()
        queue.start_all()
        while queue.backlog:
            yield queue.take()


@dataclasses.dataclass
class _Batch:
    runner: Runner
    shape: Shape
    tiles: list[Tile] = dataclasses.field(default_factory=list)
    outputs: Future[np.ndarray] | None = None

    def explaining_exhaustion(self) -> contextlib.AbstractContextManager[None]:
        height, width, _ = self.shape
        return explaining_exhaustion(
            f"out of memory on tiles of {width}×{height}; "
            f"choose smaller ones, as with --tile {min(512, max(height, width) // 2)}"
        )


class _Queue:
    """A FIFO queue of tiles.

    A batch starts when it is full, or when one of its results is needed.
    """

    def __init__(self) -> None:
        # The work that has been added and not yet taken, measured in full batches.
        self.backlog = Fraction()
        self._waiting: collections.deque[tuple[Any, _Batch | None, int]] = collections.deque()
        self._filling: dict[tuple[Runner, Shape], _Batch] = {}
        self._sizes: dict[tuple[Runner, Shape], int] = {}
        self._pool, self._alone = ThreadPoolExecutor(THREADS), threading.Lock()

    def add(self, label: Any, tile: Tile | None) -> None:
        if tile is None:
            self._waiting.append((label, None, 0))
            self.backlog += 1
            return
        kind, capacity = (tile.runner, tile.shape), tile.runner.capacity(tile.shape)
        batch = self._filling.setdefault(kind, _Batch(*kind))
        self._waiting.append((label, batch, len(batch.tiles)))
        self.backlog += Fraction(1, capacity)
        batch.tiles.append(tile)
        if len(batch.tiles) == capacity:
            self._start(batch)

    def take(self) -> tuple[Any, np.ndarray | UserError | None]:
        label, batch, place = self._waiting.popleft()
        if batch is None:
            self.backlog -= 1
            return label, None
        self.backlog -= Fraction(1, batch.runner.capacity(batch.shape))
        try:
            with batch.explaining_exhaustion():
                return label, (batch.outputs or self._start(batch)).result()[place]
        except UserError as error:
            return label, error

    def start_all(self) -> None:
        for batch in list(self._filling.values()):
            self._start(batch)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _start(self, batch: _Batch) -> Future[np.ndarray]:
        runner, shape = kind = batch.runner, batch.shape
        del self._filling[kind]
        # A last, partial batch is padded to a size that has been compiled already.
        size = max(runner.size_for(len(batch.tiles), shape), self._sizes.get(kind, 0))
        self._sizes[kind] = size
        try:
            with batch.explaining_exhaustion():
                program = runner.program(size, shape)
            batch.outputs = self._pool.submit(self._run, batch, program, size)
        except UserError as error:
            batch.outputs = Future()
            batch.outputs.set_exception(error)
        return batch.outputs

    def _run(self, batch: _Batch, program: Program, size: int) -> np.ndarray:
        pixels, sigmas = np.zeros((size, *batch.shape), np.float32), np.zeros(size, np.float32)
        for place, tile in enumerate(batch.tiles):
            pixels[place], sigmas[place] = tile.cut(), tile.sigma
        with self._alone if program.scratch_bytes > PAIRED_BYTES else contextlib.nullcontext():
            outputs = batch.runner.run(program, pixels, sigmas)
        return np.asarray(outputs)
