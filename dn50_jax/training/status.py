"""Tells the user how far a run has come, how fast it goes, and how long it has left."""

import collections
import datetime
import statistics
import time
from collections.abc import Mapping

from rich.progress import Progress

from dn50_jax.console import console, log
from dn50_jax.recipe import Run

# The speed is measured over this many of the latest steps.
TIMED_STEPS = 200


class Status:
    """Shows a run's progress. It counts pixels, since a step costs more in some phases."""

    def __init__(self, run: Run, step: int, bar: Progress) -> None:
        self._run, self._bar, self._total = run, bar, _pixels_left(run, 0)
        done = round(self._pixels_done(step))
        self._task = bar.add_task(run.name, total=self._total, completed=done)
        self._marks = collections.deque([(time.perf_counter(), step)], TIMED_STEPS + 1)
        self._first_step = step + 1

    def advance(self, step: int) -> None:
        # The first step's time is mostly compilation, so it is dropped once there is a second.
        if step == self._first_step + 1:
            self._marks.popleft()
        self._marks.append((time.perf_counter(), step))
        self._bar.update(self._task, completed=self._pixels_done(step))

    def report(self, step: int, values: Mapping[str, float]) -> None:
        run, score = self._run, values.get("validation_psnr")
        (began, earlier), (ended, _) = self._marks[0], self._marks[-1]
        position = f"run {run.name}: step {step:,} of {run.steps:,}, loss {values['loss']:.4g}"
        speed = f"{(step - earlier) / (ended - began):.3g} steps/s"
        self._bar.update(self._task, description=f"{position}, {speed}")
        # A terminal has the progress bar instead.
        if score is not None or not console.is_terminal:
            validation = "" if score is None else f", validation {score:.2f} dB"
            pixels = self._pixels_done(step) - self._pixels_done(earlier)
            left = round(_pixels_left(run, step) / pixels * (ended - began))
            log.info("%s%s, %s, %s left", position, validation, speed, datetime.timedelta(0, left))

    def _pixels_done(self, step: int) -> float:
        return self._total - _pixels_left(self._run, step)


def _pixels_left(run: Run, step: int) -> float:
    pixels = 0.0
    for phase in run.phases:
        steps_left = phase.steps - min(max(step, 0), phase.steps)
        pixels += steps_left * phase.batch * statistics.fmean(side**2 for side in phase.patches)
        step -= phase.steps
    return pixels
