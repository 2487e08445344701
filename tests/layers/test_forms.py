import copy

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from dn50_jax.layers.base import Mode
from dn50_jax.layers.linear import Conv, Linear
from dn50_jax.layers.naf_block import NAFBlock
from dn50_jax.layers.parameters import initialize
from dn50_jax.layers.restormer_block import RestormerBlock
from dn50_jax.layers.swin_block import SwinBlock, Turn
from tests.helpers import randomized

LAYERS = {
    "widening": (Linear(6, 10), ()),
    "narrowing": (Linear(6, 2), ()),
    "depthwise": (Conv.depthwise(6), ()),
    "restormer": (RestormerBlock(6, 2, expansion=2.66, conv_bias=True, norm_bias=True), ()),
    "naf": (NAFBlock(6), ()),
    "swin": (SwinBlock(6, 2, 4, 2), (Turn(2),)),
}


def value_and_gradients(name, shape, mode):
    layer, arguments = copy.deepcopy(LAYERS[name])
    initialize(layer, 0)
    for _, module in nnx.iter_modules(randomized(layer)):
        module.mode = mode
    x = np.random.default_rng(0).standard_normal((*shape, 6), np.float32)
    loss = jax.value_and_grad(lambda layer, x: jnp.sin(layer(x, *arguments)).mean(), (0, 1))
    return jax.tree.leaves(jax.jit(loss)(layer, x))


# The second has an odd number of pixels, and fewer than it has channels.
@pytest.mark.parametrize("shape", [(2, 8, 12), (1, 1, 5)], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_the_forms_agree_in_value_and_in_every_gradient(name, shape):
    forms = (value_and_gradients(name, shape, Mode(backend=backend)) for backend in ("cpu", "gpu"))
    chex.assert_trees_all_close(*forms, atol=1e-6)


@pytest.mark.parametrize("name", ["widening", "narrowing"])
def test_gradients_in_bfloat16_are_float32_and_only_rounded(name):
    narrow, exact = (
        value_and_gradients(name, (2, 8, 12), Mode(precision, backend="cpu"))
        for precision in ("bfloat16", "float32")
    )
    chex.assert_trees_all_equal_dtypes(narrow, exact)
    for rounded, value in zip(narrow[1:], exact[1:], strict=True):
        assert 0 < np.abs(rounded - value).max() < 0.02 * np.abs(value).max()


def test_chunks_change_neither_values_nor_gradients(monkeypatch):
    whole = value_and_gradients("swin", (2, 8, 12), Mode(backend="gpu"))
    monkeypatch.setattr("dn50_jax.layers.strips.CHUNK_VALUES", 1)
    chunked = value_and_gradients("swin", (2, 8, 12), Mode(backend="cpu"))
    chex.assert_trees_all_close(chunked, whole, atol=1e-6)
