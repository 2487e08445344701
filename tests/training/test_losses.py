import jax
import numpy as np
import pytest
from skimage.metrics import structural_similarity

from dn50_jax import add_noise
from dn50_jax.recipe import Loss, Noise, Schedule, Supervised
from dn50_jax.training.corruption import corrupt
from dn50_jax.training.losses import measure
from dn50_jax.training.objectives import current_turn
from dn50_jax.training.optimizers import learning_rate
from tests.helpers import photo
from tests.parity.cases import read_case


def test_the_wavelet_loss_matches_its_authors():
    _, tensors = read_case("swt_loss")
    value = measure(Loss("wavelet"), tensors["input"], tensors["target"])
    assert value == pytest.approx(tensors["output"][0], rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    # A flat error is all in the low-pass band, at 219 steps of luma to 1.
    [("l1", 0.055), ("l2", 0.00505), ("psnr", -30), ("wavelet", 0.05 * 219 * 0.055)],
)
def test_closed_forms(kind, expected):
    target = np.zeros((2, 8, 8, 3), np.float32)
    output = target + np.array([0.1, -0.01], np.float32)[:, None, None, None]
    assert measure(Loss(kind), output, target) == pytest.approx(expected, rel=1e-4)


def test_the_ssim_loss_is_one_less_scikit_images_score():
    clean = photo(24, 30) / np.float32(255)
    noisy = add_noise(clean, 30)
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = 1 - structural_similarity(noisy, clean, channel_axis=-1, **settings)
    assert measure(Loss("ssim"), noisy[None], clean[None]) == pytest.approx(expected, abs=1e-5)


def test_mixup_blends_pairs_and_tells_the_sigma_that_is_left():
    pairs = corrupted(Noise(clipped=False, mixup=1))
    assert pairs.sigma.max() < 50
    np.testing.assert_allclose(
        255 * (pairs.noisy - pairs.clean).std((1, 2, 3)), pairs.sigma, rtol=0.03
    )


def test_losses_take_turns():
    objective = Supervised(((Loss("l1"),), (Loss("l2"),), (Loss("wavelet"),)), turns=4)
    assert [current_turn(objective, step, 8) for step in range(8)] == [0, 0, 1, 1, 2, 2, 0, 0]


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Schedule(2, "constant"), [2, 2, 2, 2]),
        (Schedule(2, "linear", warmup=0.5), [1, 2, 2, 1]),
        (Schedule(2, "linear", hold=0.25, floor=0.25), [2, 2, 1.5, 1]),
        (Schedule(2, "constant", drops=(0.25, 0.75)), [2, 0.2, 0.2, 0.02]),
        (Schedule(2, "cosine"), [2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5]),
    ],
)
def test_schedules(schedule, rates):
    assert [learning_rate(schedule, step, 4) for step in range(4)] == pytest.approx(rates)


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
