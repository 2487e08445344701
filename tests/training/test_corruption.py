import jax
import numpy as np
import pytest

from dn50_jax.recipe import Noise
from dn50_jax.training.corruption import corrupt
from tests.helpers import photo


def corrupted(noise):
    return jax.device_get(
        jax.jit(corrupt, static_argnums=1)(np.stack([photo()] * 8), noise, jax.random.key(0))
    )


def test_noise_is_clipped_and_rounded_by_default():
    exact, as_in_a_file = corrupted(Noise(clipped=False)), corrupted(Noise())
    assert 255 * (exact.noisy - exact.clean).std() == pytest.approx(50, rel=0.01)
    np.testing.assert_allclose(255 * as_in_a_file.noisy, 255 * exact.noisy.clip(0, 1), atol=0.501)
    np.testing.assert_allclose(
        255 * as_in_a_file.noisy, np.rint(255 * as_in_a_file.noisy), atol=1e-3
    )


def test_shares_of_varied_and_grey_noise():
    pairs = corrupted(Noise(varied=0.5, sigma_range=(5, 20), grey=0.25, clipped=False))
    assert (pairs.sigma == 50).sum() == (pairs.sigma <= 20).sum() == 4
    assert (pairs.noisy == pairs.noisy[..., :1]).all((1, 2, 3)).sum() == 2
    np.testing.assert_allclose(
        255 * (pairs.noisy - pairs.clean).std((1, 2, 3)), pairs.sigma, rtol=0.05
    )


def test_mixup_blends_pairs_and_tells_the_sigma_that_is_left():
    pairs = corrupted(Noise(clipped=False, mixup=1))
    assert pairs.sigma.max() < 50
    np.testing.assert_allclose(
        255 * (pairs.noisy - pairs.clean).std((1, 2, 3)), pairs.sigma, rtol=0.03
    )
