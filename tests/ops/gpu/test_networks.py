"""Whole networks through the fused kernels, in bfloat16, as training runs them."""

import jax
import numpy as np
import pytest

pytest.importorskip("triton", reason="Triton is published for Linux only")

from benchmarks.kernels.interpreter import interpreting
from tests.helpers import photo, tiny

IMAGES = np.stack([photo(13, 10), photo(13, 10, top=0)]) / np.float32(255)


def change_and_gradients(network):
    def loss(network):
        change = network(IMAGES, key=jax.random.key(0)) - IMAGES
        return (change * IMAGES[::-1]).sum(), change

    gradients, change = jax.jit(jax.grad(loss, has_aux=True))(network)
    return change, np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gradients)])


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["hybrid", "swinir", "hat"])
def test_outputs_and_gradients_are_near_float32s(architecture, monkeypatch):
    monkeypatch.setenv("DN50_KERNELS", "on")
    mode = {"backend": "gpu", "training": True, "remat": True}
    expected = change_and_gradients(tiny(architecture).set_mode(**mode))
    with interpreting() as launches:
        actual = change_and_gradients(tiny(architecture).set_mode(precision="bfloat16", **mode))
    assert any("gradient" in launch.name for launch in launches)
    for ours, exact in zip(actual, expected, strict=True):
        assert np.linalg.norm(ours - exact) < 0.03 * np.linalg.norm(exact)
