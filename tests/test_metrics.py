import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dn50_jax import add_noise, psnr, ssim
from tests.helpers import photo


@given(st.integers(19, 150), st.integers(19, 60), st.sampled_from([0, 4]), st.booleans())
def test_scores_equal_scikit_images(height, width, border, grey):
    clean = photo(height, width)[..., 0] if grey else photo(height, width)
    noisy = add_noise(clean, 30)
    inner = np.s_[border : height - border, border : width - border]
    expected_ssim = structural_similarity(
        clean[inner],
        noisy[inner],
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        data_range=255,
        channel_axis=None if grey else -1,
    )
    expected_psnr = peak_signal_noise_ratio(clean[inner], noisy[inner])
    assert psnr(noisy, clean, border=border) == pytest.approx(expected_psnr, abs=1e-9)
    assert ssim(noisy, clean, border=border) == pytest.approx(expected_ssim, abs=1e-9)


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_types_share_one_scale(metric):
    clean = photo()
    noisy = add_noise(clean, 20)
    assert metric(noisy / 255, clean.astype("u2") * 257) == pytest.approx(metric(noisy, clean))


def test_equal_pictures():
    assert (psnr(photo(), photo()), ssim(photo(), photo())) == (np.inf, pytest.approx(1))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (photo(), photo(32), "one shape"),
        (photo(8), photo(8), "11 pixels"),
        (photo().astype(int), photo(), "int64"),
        (photo().astype(float), photo(), r"\[0, 1\]"),
    ],
)
def test_what_cannot_be_scored_is_refused(first, second, message):
    with pytest.raises(ValueError, match=message):
        ssim(first, second)
