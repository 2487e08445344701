import threading

import numpy as np
import pytest

from dn50_jax.inference.runner import PIXELS_AT_ONCE, Runner
from dn50_jax.plan import Member, Tiling, TrainedFor
from dn50_jax.weights.file_format import Trained
from tests.helpers import tiny

NOISY = np.random.default_rng(0).integers(0, 256, (40, 72, 3), np.uint8)


@pytest.fixture
def runner(monkeypatch):
    """It cuts the picture into eight tiles, and sends three at a time."""
    monkeypatch.setitem(PIXELS_AT_ONCE, "cpu", 3 * 24**2)
    member = Member("network", 1, (Tiling(24, 8, "linear"),), 1)
    return Runner(
        Trained(tiny("ffdnet").set_mode(backend="cpu"), TrainedFor()),
        member,
        correct_clipping=False,
    )


def denoised(runner):
    total, shares = np.zeros(NOISY.shape, np.float32), []
    runner.accumulate(NOISY, 50, total, 1, shares.append)
    assert sum(shares) == pytest.approx(1)
    return total


def test_a_batch_that_overtakes_the_one_before_changes_nothing(runner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dn50_jax.inference.runner.PAIRED_BYTES", 0)
        in_turn = denoised(runner)
    start, overtaken = runner._start, threading.Event()

    def holding_back_the_first(program, sigma, batch):
        if np.array_equal(batch[0], NOISY[:24, :24]):
            assert overtaken.wait(30)
        outputs = start(program, sigma, batch).block_until_ready()
        overtaken.set()
        return outputs

    runner._start = holding_back_the_first
    np.testing.assert_array_equal(denoised(runner), in_turn)


def test_a_batch_that_fails_in_its_thread_fails_the_call(runner):
    def exhausted(*arguments):
        raise MemoryError

    runner._start = exhausted
    with pytest.raises(MemoryError):
        denoised(runner)


def test_batches_that_need_much_memory_take_turns(runner, monkeypatch):
    monkeypatch.setattr("dn50_jax.inference.runner.PAIRED_BYTES", 100)
    start, threads = runner._start, set()
    runner._start = lambda *given: threads.add(threading.current_thread()) or start(*given)
    denoised(runner)
    assert threads == {threading.current_thread()}
