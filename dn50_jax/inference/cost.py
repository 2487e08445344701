"""What a denoiser costs: its parameters, its arithmetic and its time."""

import functools
import statistics
import time

import jax.numpy as jnp

from dn50_jax.inference.denoiser import Denoiser, Noisy, Result
from dn50_jax.inference.members import LoadedMember
from dn50_jax.layers.parameters import count_parameters
from dn50_jax.models import Config
from dn50_jax.models.cost import multiply_accumulates
from dn50_jax.models.refusion import Refusion

# Papers count multiply-accumulates on a square of this side.
COST_SIDE = 256
# A picture is timed `TIMED_RUNS` times, or until the runs have taken `TIMING_SECONDS`.
TIMED_RUNS, TIMING_SECONDS = 5, 1.0


def parameters_used(result: Result) -> int:
    return sum(_size(member.config)[0] for member in result.members)


def gmac_used(result: Result) -> float:
    """Billions of multiply-accumulates per 256² pixels, over all passes, ignoring tile overlap."""
    return sum(_size(m.config)[1] * _passes(m, result.sigma) for m in result.members) / 1e9


def warm_seconds(denoiser: Denoiser, picture: Noisy) -> float:
    """The median time to denoise one picture in memory, after compilation."""

    def seconds() -> float:
        started = time.perf_counter()
        denoiser.run(picture.pixels, picture.sigma, value_range=picture.value_range)
        return time.perf_counter() - started

    # A warm-up run, since a lone picture may need a batch size that has not been compiled yet.
    seconds()
    times: list[float] = []
    while len(times) < TIMED_RUNS and sum(times) < TIMING_SECONDS:
        times.append(seconds())
    return statistics.median(times)


@functools.cache
def _size(config: Config) -> tuple[int, int]:
    """A network's number of parameters, and the multiply-accumulates of one pass."""
    network = config.declare()
    return count_parameters(network), multiply_accumulates(network, COST_SIDE)


def _passes(member: LoadedMember, sigma: float) -> int:
    passes = member.views * len(member.grids)
    if isinstance(member.network, Refusion):
        passes *= int(member.network.start_steps(jnp.array([sigma / 255]))[0])
    return passes
