"""Times several contenders in turns, so that a noisy machine treats them alike."""

import statistics
import time

import jax


def seconds(work):
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def race(contenders, rounds):
    """By name: the time of the first call, which compiles, and the median of the later ones."""
    times = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, work in contenders.items():
            times[name].append(seconds(work))
    return {name: (first, statistics.median(rest)) for name, (first, *rest) in times.items()}


def matrix_product_rate(side=2048):
    """The most float32 operations per second that XLA reaches on this device."""
    matrix, product = jax.numpy.ones((side, side)), jax.jit(lambda x: x @ x)
    return 2 * side**3 / race({"product": lambda: product(matrix)}, 7)["product"][1]
