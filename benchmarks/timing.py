"""Times several contenders in turns, so that a noisy machine treats them alike."""

import functools
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import jax

from dn50_jax.runtime import reuse_freed_memory

# A call as long as this is its own warm-up, and is timed just once.
LONG_SECONDS = 8
# Rounds go on until there are this many, or they have taken this long for each contender.
MOST_ROUNDS, MOST_SECONDS = 9, 5


def seconds(work):
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def race(contenders, *, warm=False):
    """Each one's median time, by name. Unless they are `warm`, a first round is left out."""
    times = {name: [seconds(work)] for name, work in contenders.items()}
    if max(first for (first,) in times.values()) < LONG_SECONDS:
        times = times if warm else {name: [] for name in times}
        for _ in range(MOST_ROUNDS):
            for name, work in contenders.items():
                times[name].append(seconds(work))
            if sum(map(sum, times.values())) > MOST_SECONDS * len(times):
                break
    return {name: statistics.median(values) for name, values in times.items()}


def compiled(function, *arguments):
    """The call with these arguments, ready to run, and the seconds spent tracing and compiling."""
    started = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return functools.partial(program, *arguments), time.perf_counter() - started


@functools.cache
def matrix_product_rate(precision="float32"):
    """The most operations per second that XLA reaches on this device."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.numpy.ones((side, side), precision)
    product, _ = compiled(lambda x: jax.numpy.dot(x, x, preferred_element_type="float32"), matrix)
    return 2 * side**3 / min(seconds(product) for _ in range(15))


def own_process():
    """It keeps freed memory, as our commands do, whichever side runs in it."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), reuse_freed_memory)
