import chex
import jax
import numpy as np
import pytest

from dn50_jax.layers.base import Mode
from dn50_jax.layers.naf_block import NAFBlock
from dn50_jax.layers.parameters import initialize
from dn50_jax.layers.restormer_block import RestormerBlock
from dn50_jax.layers.strips import over_strips
from tests.helpers import randomized


@pytest.mark.parametrize(
    "block",
    [RestormerBlock(6, 2, expansion=2.66, conv_bias=True, norm_bias=True), NAFBlock(6)],
    ids=type,
)
def test_strips_change_neither_values_nor_gradients(block, monkeypatch):
    initialize(block, 0)
    randomized(block)
    x = np.random.default_rng(0).standard_normal((2, 36, 5, 6), np.float32)

    def run():
        loss = jax.value_and_grad(lambda block, x: jax.numpy.sin(block(x)).mean(), (0, 1))
        return jax.jit(loss)(block, x)

    whole = run()
    monkeypatch.setattr("dn50_jax.layers.strips.STRIP_VALUES", 1)
    chex.assert_trees_all_close(run(), whole, atol=1e-6)
    monkeypatch.setattr("dn50_jax.layers.strips.STRIP_VALUES", 2**30)
    monkeypatch.setattr("dn50_jax.layers.strips.WIDE", 1)
    chex.assert_trees_all_close(run(), whole, atol=1e-6)


@pytest.mark.parametrize("height", [1, 7, 24, 61, 122])
def test_every_row_is_visited_once_with_its_neighbours(height):
    x = np.arange(1, height + 1, dtype=np.float32).reshape(1, -1, 1, 1)

    def neighbours(strip):
        rows = strip.with_halo * strip.inside[:, None, None]
        return rows[:, :-2] + rows[:, 2:], strip.core.sum()

    sums, total = over_strips(neighbours, x, 2**30, Mode(backend="cpu"))
    padded = np.pad(x.ravel(), 1)
    np.testing.assert_array_equal(sums.ravel(), padded[:-2] + padded[2:])
    assert total == x.sum()
