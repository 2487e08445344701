import threading

import numpy as np
import pytest

from dn50_jax.inference.runner import Runner
from dn50_jax.plan import Member, Tiling, TrainedFor
from dn50_jax.weights.file_format import Trained
from tests.helpers import tiny

NOISY = np.random.default_rng(0).integers(0, 256, (40, 72, 3), np.uint8)


@pytest.fixture
def runner(monkeypatch):
    """It cuts the picture into eight tiles, and sends three at a time."""
    monkeypatch.setattr("dn50_jax.inference.runner.PIXELS_AT_ONCE", {"cpu": 3 * 24**2})
    member = Member("network", 1, (Tiling(24, 8, "linear"),), 1)
    return Runner(Trained(tiny("ffdnet"), TrainedFor()), member, correct_clipping=False)


def denoised(runner):
    total, shares = np.zeros(NOISY.shape, np.float32), []
    runner.accumulate(NOISY, 50, total, 1, shares.append)
    assert sum(shares) == pytest.approx(1)
    return total


def test_a_batch_that_overtakes_the_one_before_changes_nothing(runner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dn50_jax.inference.runner.LARGEST_PAIRED_TILE", 0)
        in_turn = denoised(runner)
    program, overtaken = runner._compiled, threading.Event()

    def holding_back_the_first(parameters, batch, sigma):
        if np.array_equal(batch[0], NOISY[:24, :24]):
            assert overtaken.wait(30)
        outputs = program(parameters, batch, sigma).block_until_ready()
        overtaken.set()
        return outputs

    runner._compiled = holding_back_the_first
    np.testing.assert_array_equal(denoised(runner), in_turn)


def test_a_batch_that_fails_in_its_thread_fails_the_call(runner):
    def exhausted(*arguments):
        raise MemoryError

    runner._compiled = exhausted
    with pytest.raises(MemoryError):
        denoised(runner)
