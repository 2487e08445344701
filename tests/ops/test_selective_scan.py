import jax
import numpy as np
import pytest

from dn50_jax.models import configure
from dn50_jax.ops.mode import Mode
from dn50_jax.ops.scan import Sequence, selective_scan


def test_the_reference_is_the_recurrence():
    rng = np.random.default_rng(0)
    inputs, steps = rng.random((2, 11, 2, 5), np.float32)
    writes, reads = rng.standard_normal((2, 11, 2, 3), np.float32)
    rates = -rng.random((3, 5), np.float32)
    state, expected = np.zeros((2, 3, 5)), []
    for t in range(11):
        state = np.exp(steps[t, :, None] * rates) * state
        state += np.einsum("be,bn->bne", steps[t] * inputs[t], writes[t])
        expected.append(np.einsum("bne,bn->be", state, reads[t]))
    actual = selective_scan.reference(Mode(), Sequence(inputs, steps, writes, reads), rates)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("length", [1, 127, 128, 700])
def test_the_parallel_form_agrees_at_any_length(length):
    rng = np.random.default_rng(length)
    sequence = Sequence(*rng.random((2, length, 2, 5), "f"), *rng.random((2, length, 2, 3), "f"))
    rates = -rng.random((3, 5), "f") / 20
    scan = jax.jit(selective_scan, static_argnums=0)
    actual, expected = (scan(Mode(backend=each), sequence, rates) for each in ("xla", "reference"))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_backward_pass_never_holds_every_state(backend):
    length, channels, states = 32_768, 64, 64
    sequence = Sequence(*[jax.ShapeDtypeStruct((length, 1, 64), "float32")] * 4)
    rates = jax.ShapeDtypeStruct((states, channels), "float32")
    gradients = jax.grad(lambda *x: selective_scan(Mode(backend=backend), *x).sum(), (0, 1))
    compiled = jax.jit(gradients).lower(sequence, rates).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < length * channels * states * 4 / 4


def test_a_full_size_tile_fits_in_4_gib():
    # Groups run one after another, so two need the memory of six.
    network = configure("mambairv2", sizes={"blocks": [6, 6], "heads": [6, 6]}).declare()
    tile = jax.ShapeDtypeStruct((1, 320, 320, 3), "float32")
    call = jax.jit(lambda network, x: network(x, key=jax.random.key(0)))
    assert call.lower(network, tile).compile().memory_analysis().temp_size_in_bytes < 3 * 2**30
