import jax.numpy as jnp
import numpy as np
import pytest

from dn50_jax import Denoiser, UserError
from dn50_jax.weights.export import ensemble
from tests.helpers import function_weights


def step_at(column, height):
    def network(x, levels):
        return jnp.zeros_like(x).at[:, :, column:].set(height)

    return function_weights(network)


def fused(first, second, fusion):
    return Denoiser(ensemble([first, second], [3, 1], fusion))(np.zeros((8, 16, 3), "f4"))[4, :, 0]


def test_only_the_first_members_own_edges_take_the_second_alone():
    # OpenCV marks a step on its dark side. One of 0.05 is below Canny's thresholds.
    sharp, faint = step_at(8, 0.8), step_at(4, 0.05)
    mean = np.repeat([0, 0.05 / 4, 0.6 + 0.05 / 4], [4, 4, 8])
    np.testing.assert_allclose(fused(sharp, faint, "mean"), mean, atol=1e-6)
    np.testing.assert_allclose(
        fused(sharp, faint, "edges"), np.where(np.arange(16) == 7, 0.05, mean), atol=1e-6
    )
    # An edge that only the second shows, and one that both do, are averaged.
    brighter = step_at(8, 1.0)
    for pair in ((faint, sharp), (sharp, brighter)):
        np.testing.assert_allclose(fused(*pair, "edges"), fused(*pair, "mean"), atol=1e-6)


@pytest.mark.parametrize(
    ("shares", "fusion", "message"),
    [
        ([1, 1, 1], "edges", "two members"),
        ([1, 1], "mean", "one each"),
        ([1, 0, 1], "mean", "than 0"),
    ],
)
def test_an_impossible_ensemble_is_refused(shares, fusion, message):
    with pytest.raises(UserError, match=message):
        ensemble([step_at(0, 1)] * 3, shares, fusion)
