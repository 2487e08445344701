"""A kernel reaches a user only if it is right and fast on their device."""

import functools
import pickle

import jax
import pytest

pytest.importorskip("triton", reason="Triton is published for Linux only")

from benchmarks.kernels.interpreter import interpreting
from dn50_jax.ops import gpu, verdicts
from dn50_jax.ops.gpu import proof
from tests.helpers import tiny


@functools.cache
def calls_of(architecture):
    """One for each op, as the proving process gets it."""
    network = tiny(architecture).set_mode(precision="bfloat16", backend="gpu")
    with interpreting(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdicts, "TRIAL_IMAGES", jax.ShapeDtypeStruct((2, 8, 8, 3), "float32"))
        calls = pickle.loads(pickle.dumps(verdicts._fused_calls(network, training=True)))
    return {call.op.name: call for call in reversed(calls)}


@pytest.fixture
def judge(monkeypatch):
    def judge(call, *, training=True, seconds=(1, 2)):
        monkeypatch.setattr(proof, "median_seconds", lambda *_: seconds)
        with interpreting():
            return proof.judge(call, training)

    return judge


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "op"),
    [
        ("restormer", "transposed_attention"),
        ("restormer", "gated_feed_forward"),
        ("nafnet", "mix_pixels"),
        ("nafnet", "mix_channels"),
        ("swinir", "add_window_attention"),
        ("hat", "add_perceptron"),
        ("hat", "attend"),
        ("mambairv2", "window_attention"),
        ("mambairv2", "selective_scan"),
    ],
)
def test_each_kernel_passes_in_bfloat16(architecture, op, judge):
    assert judge(calls_of(architecture)[op])["passes"]


def test_a_slow_kernel_fails(judge):
    verdict = judge(calls_of("swinir")["add_perceptron"], training=False, seconds=(2, 1))
    assert (verdict["agrees"], verdict["passes"]) == (True, False)


@pytest.mark.parametrize(
    "fault",
    [
        lambda y: y.at[-1, -1, -1, -1].add(1),
        lambda y: y * 1.05,
        lambda y: y.at[0, 0, 0, 0].set(float("nan")),
        lambda y: 1.5 * y - jax.lax.stop_gradient(0.5 * y),
    ],
    ids=["one value", "all slightly", "NaN", "only the gradient"],
)
def test_a_wrong_kernel_fails(fault, judge, monkeypatch):
    call = calls_of("swinir")["add_perceptron"]
    monkeypatch.setitem(gpu.FORMS, call.op, lambda *a, **k: fault(call.op.reference(*a, **k)))
    verdict = judge(call)
    assert (verdict["agrees"], verdict["passes"]) == (False, False)
