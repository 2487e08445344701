import functools

import jax
import numpy as np
import pytest

from dn50_jax.layers.base import Mode
from dn50_jax.layers.selective_scan import selective_scan
from dn50_jax.models import configure

backends = pytest.mark.parametrize("backend", ["cpu", "gpu"])


@backends
def test_chunks_equal_the_recurrence(backend, monkeypatch):
    monkeypatch.setattr("dn50_jax.layers.selective_scan.CHUNK", 4)
    rng = np.random.default_rng(0)
    inputs, steps = rng.random((2, 2, 11, 5), np.float32)
    writes, reads = rng.standard_normal((2, 2, 11, 3), np.float32)
    rates = -rng.random((3, 5), np.float32)
    state, expected = np.zeros((2, 3, 5)), []
    for t in range(11):
        state = np.exp(steps[:, t, None] * rates) * state
        state += np.einsum("be,bn->bne", steps[:, t] * inputs[:, t], writes[:, t])
        expected.append(np.einsum("bne,bn->be", state, reads[:, t]))
    scan = jax.jit(functools.partial(selective_scan, mode=Mode(backend=backend)))
    np.testing.assert_allclose(
        scan(inputs, steps, rates, writes, reads), np.stack(expected, 1), atol=1e-5
    )


@backends
def test_the_backward_pass_never_holds_every_state(backend):
    length, channels, states = 32_768, 64, 64
    shapes = [(1, length, channels)] * 2 + [(states, channels)] + [(1, length, states)] * 2
    gradients = jax.grad(lambda *x: selective_scan(*x, Mode(backend=backend)).sum(), range(5))
    compiled = (
        jax.jit(gradients).lower(*(jax.ShapeDtypeStruct(s, "float32") for s in shapes)).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < length * channels * states * 4 / 4


def test_a_full_size_tile_fits_in_4_gib():
    # Groups run one after another, so two need the memory of six.
    network = configure("mambairv2", sizes={"blocks": [6, 6], "heads": [6, 6]}).declare()
    tile = jax.ShapeDtypeStruct((1, 320, 320, 3), "float32")
    call = jax.jit(lambda network, x: network(x, key=jax.random.key(0)))
    assert call.lower(network, tile).compile().memory_analysis().temp_size_in_bytes < 3 * 2**30
