"""The metrics and timings of the steps since the last logged one."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from dn50_jax.data.pipeline import Batch
from dn50_jax.training.objectives import Metrics


class Interval:
    def __init__(self) -> None:
        self._metrics: list[Metrics] = []
        self._started, self._waited = time.perf_counter(), 0.0

    def timing(self, source: Iterator[Batch]) -> Iterator[Batch]:
        asked = time.perf_counter()
        for batch in source:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, metrics: Metrics) -> None:
        # The host stays just one step ahead of the device, so that it can stop promptly.
        jax.block_until_ready(self._metrics[-1:])
        self._metrics.append(metrics)

    def summarize(self) -> dict[str, float]:
        steps, now = jax.device_get(self._metrics), time.perf_counter()
        means = {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}
        elapsed = now - self._started
        timings = {"steps_per_second": len(steps) / elapsed, "data_wait": self._waited / elapsed}
        self._metrics, self._started, self._waited = [], now, 0.0
        return means | timings
