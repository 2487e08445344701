import functools

import chex
import jax
import numpy as np
import pytest

from dn50_jax.layers.base import Mode
from dn50_jax.layers.convolve import LAYOUT, convolve


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("size", "padding", "stride", "dilation", "groups"),
    [(1, 0, 1, 1, 1), (2, 0, 2, 1, 1), (3, 1, 1, 1, 1), (3, 1, 2, 1, 1), (4, 1, 2, 1, 1),
     (3, 5, 1, 5, 1), (3, 0, 1, 1, 4), (5, 2, 1, 1, 4), (5, 2, 1, 1, 2)],
)  # fmt: skip
def test_values_and_gradients_equal_the_standard_form(
    backend, size, padding, stride, dilation, groups
):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 8, 10, 4), np.float32)
    kernel = rng.standard_normal((size, size, 4 // groups, 4), np.float32)

    def ours(x, kernel):
        mode = Mode(backend=backend)
        return convolve(x, kernel, mode, padding=padding, stride=stride, dilation=dilation)

    def standard(x, kernel):
        geometry = (stride,) * 2, [(padding, padding)] * 2, None, (dilation,) * 2
        return jax.lax.conv_general_dilated(x, kernel, *geometry, LAYOUT, groups)

    def both_ways(function):
        output, pull_back = jax.vjp(function, x, kernel)
        return output, pull_back(jax.numpy.cos(output))

    actual, expected = jax.jit(lambda: (both_ways(ours), both_ways(standard)))()
    chex.assert_trees_all_close(actual, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("shape", "outputs", "band_values"),
    [((1, 1, 1, 4), 4, 2**21), ((2, 7, 10, 4), 70, 2**21), ((2, 22, 9, 8), 4, 1000)],
)
def test_winograd_equals_the_standard_form(shape, outputs, band_values, monkeypatch):
    for name in ("NARROW", "WIDE", "PIXELS", "GRADIENT_VALUES"):
        monkeypatch.setattr(f"dn50_jax.layers.convolve.WINOGRAD_{name}", 1)
    monkeypatch.setattr("dn50_jax.layers.winograd.BAND_VALUES", band_values)
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((3, 3, shape[-1], outputs), np.float32) / 6

    def both_ways(backend):
        output, pull_back = jax.vjp(
            functools.partial(convolve, mode=Mode(backend=backend), padding=1), x, kernel
        )
        return output, pull_back(jax.numpy.cos(output))

    assert "convolution" not in jax.jit(lambda: both_ways("cpu")).lower().as_text()
    ours, standard = map(jax.tree.leaves, jax.jit(lambda: (both_ways("cpu"), both_ways("gpu")))())
    chex.assert_trees_all_close(ours[:2], standard[:2], atol=5e-5)
    # The kernel's gradient is a sum over all pixels, and so is as many times larger.
    np.testing.assert_allclose(ours[2], standard[2], atol=1e-5 * np.abs(standard[2]).max())
