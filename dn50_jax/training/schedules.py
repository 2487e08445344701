"""What changes over a run: the learning rate, and the EMA's decay."""

import bisect
import collections
import functools
import itertools
import math

import jax
import numpy as np
import optax

from dn50_jax.recipe import Run, Schedule

# The fraction of a phase over which the learning rate rises by the square root of `Phase.pace`.
PACE_WARMUP = 0.05
# Optax computes schedules on the device, so the learning rates of many steps are fetched at once.
RATES_AT_ONCE = 1024


def learning_rates(schedule: Schedule, length: float) -> optax.Schedule:
    """The learning rate as a function of the step, for a run of `length` steps."""
    rate, warmup = schedule.rate, schedule.warmup * length
    decay_start = warmup + schedule.hold * length
    cycle = (length - decay_start) / schedule.cycles
    pieces, starts = [optax.constant_schedule(rate)], []
    if warmup > 1:
        pieces = [optax.linear_schedule(rate / warmup, rate, warmup - 1)]
    if schedule.decay != "constant" and cycle > 0:
        cosine = optax.cosine_decay_schedule(rate, cycle, schedule.floor)
        linear = optax.linear_schedule(rate, rate * schedule.floor, cycle)
        pieces += [cosine if schedule.decay == "cosine" else linear] * schedule.cycles
        starts += [decay_start + number * cycle for number in range(schedule.cycles)]
    drops = collections.Counter(share * length for share in schedule.drops)
    dropped = optax.piecewise_constant_schedule(1, {at: 0.1**count for at, count in drops.items()})
    joined = optax.join_schedules(pieces, starts)
    return lambda step: joined(step) * dropped(step)


class Timeline:
    """Maps a run's steps to positions on its schedule. Each step advances by `Phase.pace`."""

    def __init__(self, run: Run) -> None:
        self._phases, self._ema = run.phases, run.ema
        self._first_steps = [0, *itertools.accumulate(phase.steps for phase in run.phases)]
        self._positions = [0, *itertools.accumulate(p.steps * p.pace for p in run.phases)]
        self.length = self._positions[-1]
        self._schedule = jax.jit(jax.vmap(learning_rates(run.schedule, self.length)))
        self._rates = functools.lru_cache(maxsize=1)(self._rates_from)

    def phase(self, step: int) -> int:
        return bisect.bisect(self._first_steps, step, hi=len(self._phases)) - 1

    def position(self, step: int) -> float:
        index = self.phase(step)
        return self._positions[index] + (step - self._first_steps[index]) * self._phases[index].pace

    def learning_rate(self, step: int) -> float:
        phase, first = self._phases[self.phase(step)], self._first_steps[self.phase(step)]
        risen = min(1, (step - first) / (PACE_WARMUP * phase.steps))
        place = step % RATES_AT_ONCE
        return self._rates(step - place)[place] * (1 + risen * (math.sqrt(phase.pace) - 1))

    def ema_decay(self, step: int) -> float:
        """The decay starts lower, so that the EMA soon forgets the starting weights."""
        return min(self._ema ** self._phases[self.phase(step)].pace, (step + 1) / (step + 10))

    def _rates_from(self, first_step: int) -> list[float]:
        positions = map(self.position, range(first_step, first_step + RATES_AT_ONCE))
        return self._schedule(np.fromiter(positions, np.float32)).tolist()
