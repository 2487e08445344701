"""Which kernels run: the proving process, the cache, the override, the trainer and the hosts."""

import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

pytest.importorskip("triton", reason="Triton is published for Linux only")

from benchmarks.kernels import proofs
from benchmarks.kernels.interpreter import interpreting
from dn50_jax import UserError, hosts
from dn50_jax.data.sources import demo_catalog
from dn50_jax.inference.runner import Runner
from dn50_jax.memory.targets import this_hardware
from dn50_jax.models.cost import multiply_accumulates
from dn50_jax.ops import verdicts
from dn50_jax.recipe import Model
from dn50_jax.training.measurements import read_measurements, write_measurements
from dn50_jax.training.planning import Begun, Plan
from dn50_jax.training.tracing import abstract_step
from tests.helpers import small_recipe, small_run, tiny

BOTH = "add_perceptron 16", "add_window_attention 16"
PASS, FAIL = """print('verdict {"passes": true}');""", """print('verdict {"passes": false}');"""
READY = "print('ready', flush=True);"


@pytest.fixture(autouse=True)
def prover(monkeypatch, tmp_path):
    """A pretended GPU. Returns a function that gives the proving process its program."""
    monkeypatch.setenv("DN50_CACHE", str(tmp_path))
    monkeypatch.delenv("DN50_KERNELS", raising=False)
    monkeypatch.setattr(verdicts, "setup", lambda: "a GPU")
    with interpreting():
        yield lambda program: monkeypatch.setattr(verdicts, "PROVER", ("-c", program))


def network(**mode):
    return tiny("swinir").set_mode(**{"precision": "bfloat16", "backend": "gpu"} | mode)


def proven(training=False):
    return verdicts.proven_kernels(network(), training=training)


def launches(network):
    image = jax.ShapeDtypeStruct((1, 8, 8, 3), "float32")
    program = jax.make_jaxpr(lambda network, x: network(x))(network, image)
    return str(program).count("buffer_callback[")


def test_verdicts_are_kept_for_each_setup_and_purpose(prover, monkeypatch):
    prover(READY + FAIL + PASS)
    assert proven() == ("add_perceptron 16",)
    prover(READY + PASS + PASS)
    assert proven() == ("add_perceptron 16",)
    # In training, stochastic depth makes two more kinds of call.
    prover(READY + 4 * PASS)
    assert proven(training=True) == BOTH
    prover(READY + PASS + PASS)
    monkeypatch.setattr(verdicts, "setup", lambda: "another GPU")
    assert proven() == BOTH


def test_a_kernel_that_crashes_is_refused_for_good(prover, tmp_path):
    once = tmp_path / "crashed"
    prover(
        f"{READY}\nimport pathlib; once = pathlib.Path({str(once)!r})\n"
        f"if not once.exists(): once.touch(); import os; os._exit(139)\n{PASS}"
    )
    assert proven() == ("add_perceptron 16",)
    prover(READY + PASS + PASS)
    assert proven() == ("add_perceptron 16",)


@pytest.mark.parametrize(
    "program",
    ["exit(1)", READY + "import os; os.kill(os.getpid(), 15)", READY + "print('verdict {}');" * 2],
)
def test_a_busy_gpu_or_a_signal_gives_no_kernels_and_no_verdict(program, prover):
    prover(program)
    assert proven() == ()
    prover(READY + PASS + PASS)
    assert proven() == BOTH


def test_a_damaged_verdict_is_reached_again(prover, tmp_path):
    prover(READY + FAIL + FAIL)
    assert proven() == ()
    for path in (tmp_path / "kernels").iterdir():
        path.write_text('{"passes": tr')
    prover(READY + PASS + PASS)
    assert proven() == BOTH


@pytest.mark.slow
def test_the_real_prover_gives_up_on_a_kernel_that_hangs(monkeypatch):
    # It is told that the CPU is its GPU.
    program = (
        "import jax, time; jax.devices = lambda _, cpu=jax.devices(): cpu;"
        "from dn50_jax.ops.gpu import proof;"
        "proof.judge = lambda call, _: time.sleep(99) if 'attention' in call.kernel else {'a': 1};"
        "proof.main()"
    )
    monkeypatch.setattr(verdicts, "PROVER", ("-P", "-c", program))
    monkeypatch.setattr(verdicts, "SECONDS_PER_PROOF", 5)
    hung, other = verdicts._prove(verdicts._fused_calls(network(), False), training=False)
    assert (hung["passes"], other) == (False, {"a": 1})
    assert "Timeout" in hung["error"]


def test_only_the_named_kernels_run(monkeypatch):
    assert launches(network()) == 0
    assert launches(network(kernels=("add_perceptron 16",))) == 2
    assert launches(network(kernels=("add_perceptron 32",))) == 0
    assert launches(network(kernels=BOTH)) == 5
    monkeypatch.setenv("DN50_KERNELS", "off")
    assert launches(network(kernels=BOTH)) == 0
    monkeypatch.setenv("DN50_KERNELS", "yes")
    with pytest.raises(UserError, match="on or off"):
        launches(network())


def test_the_override_reaches_only_gpus_in_bfloat16(monkeypatch):
    arithmetic = multiply_accumulates(network(), 8)
    monkeypatch.setenv("DN50_KERNELS", "on")
    assert launches(network()) == 5
    for mode in ({"precision": "float32"}, *({"backend": each} for each in ("cpu", "tpu", "xla"))):
        assert launches(network(**mode)) == 0
    assert multiply_accumulates(network(), 8) == arithmetic


def test_networks_without_kernels_start_no_process(monkeypatch):
    monkeypatch.setattr(sys, "executable", "missing")
    swift = tiny("swift").set_mode(precision="bfloat16", backend="gpu")
    assert verdicts.proven_kernels(swift, training=False) == ()


def test_the_denoiser_runs_a_batch_through_proven_kernels(prover):
    prover(READY + PASS + PASS)
    tiles, sigmas = (
        np.random.default_rng(0).random((2, 4, 8, 3), np.float32),
        np.ones(2, np.float32),
    )
    with interpreting() as launched:
        runner = Runner(given := network())
        fused = runner.run(runner.program(2, tiles.shape[1:]), tiles, sigmas)
    assert len(launched) == 10
    assert given.mode.kernels == ()
    exact = jax.jit(lambda network, x: network(x))(tiny("swinir"), tiles)
    assert np.linalg.norm(fused - exact) < 0.03 * np.linalg.norm(exact - tiles)


def test_hosts_use_only_what_all_have_proved(monkeypatch):
    monkeypatch.setattr(hosts, "gather", lambda own: [own, [BOTH[1], "attend 16"]])
    assert verdicts.common_to_all_hosts(BOTH) == BOTH[1:]


def test_a_run_keeps_its_kernels(prover, monkeypatch, tmp_path):
    recipe = small_recipe(small_run(model=Model("swinir", "tiny"), precision="bfloat16"))
    target = replace(this_hardware(), backend="gpu")

    def chosen(begun):
        plan = Plan(recipe, demo_catalog(), target, begun, is_dry=True)
        plan.choose_kernels()
        write_measurements(tmp_path, plan.measurements)
        (stepper,) = plan.steppers.values()
        return stepper, Begun(plan.stored, 1, read_measurements(tmp_path))

    prover(READY + FAIL + 3 * PASS)
    stepper, begun = chosen(None)
    assert "buffer_callback[" in str(stepper.step.trace(*abstract_step(stepper, 2, 8)).jaxpr)
    monkeypatch.setenv("DN50_CACHE", str(tmp_path / "another host"))
    prover(READY + 4 * PASS)
    assert chosen(begun)[0].network.mode.kernels == ("add_perceptron 16",)
    monkeypatch.setattr(verdicts, "setup", lambda: "another GPU")
    assert chosen(begun)[0].network.mode.kernels == BOTH


def test_the_table_of_proofs(prover):
    verdict = '{"passes": true, "agrees": true, "seconds": 1e-4, "xla_seconds": 3e-4}'
    prover(f"{READY} print('verdict {verdict}'); print('verdict {{}}')")
    first, second, *_ = proofs.rows("swinir")
    assert list(first.values()) == [
        "swinir",
        "add_window_attention 180",
        "no",
        "True",
        "100",
        "300",
    ]
    assert second["Agrees"] == "untried"


def test_a_fit_that_was_found_with_kernels_is_not_kept_without_them(monkeypatch):
    recipe = small_recipe(small_run(model=Model("swinir", "tiny"), precision="bfloat16"))
    target, begun = replace(this_hardware(), backend="gpu"), None
    for setting in ("on", "off"):
        monkeypatch.setenv("DN50_KERNELS", setting)
        plan = Plan(recipe, demo_catalog(), target, begun, is_dry=True)
        assert list(plan.fit_memory()) == []
        begun = Begun(plan.stored, 1, plan.measurements)
    fused, plain = plan.measurements.memory.values()
    assert fused.peak < plain.peak
