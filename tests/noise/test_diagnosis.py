import io

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from dn50_jax import add_noise, estimate_sigma
from dn50_jax.noise.blocks import Blocks
from dn50_jax.noise.compressed import ALLOWANCE
from dn50_jax.noise.diagnosis import diagnose
from dn50_jax.noise.shot import fit_noise_line
from dn50_jax.noise.tint import find_tint
from tests.helpers import photo

CLEAN = photo(256, 256, top=0, left=100)
GREY = CLEAN[..., 1:2]
DRAWS = np.random.default_rng(0).normal(size=CLEAN.shape)


def rounded(samples):
    return samples.clip(0, 255).round().astype(np.uint8)


def as_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def counted(clean, photon):
    return rounded(photon * np.random.default_rng(0).poisson(clean / photon))


OTHER_NOISE = {
    "none": CLEAN,
    "grain": rounded(GREY + 40 * scipy.ndimage.gaussian_filter(DRAWS[..., :1], (0.7, 0.7, 0))),
    "monochrome": rounded(CLEAN + 15 * DRAWS[..., :1]),
    "shot": counted(GREY, 8),
    "a few bright cells": counted(np.where(np.indices(GREY.shape)[0] < 24, 150, 4), 1),
    "uneven": rounded(CLEAN + np.linspace(8, 40, 256)[:, None] * DRAWS),
    "hot pixels": np.where(DRAWS > 3, 255, add_noise(CLEAN // 2, 8)).astype(np.uint8),
    "an empty channel": add_noise(CLEAN, 20) * np.uint8([1, 1, 0]),
    "uneven, as a JPEG": as_jpeg(rounded(CLEAN + np.linspace(8, 40, 256)[:, None] * DRAWS), 80),
}


@pytest.mark.parametrize("sigma", [10, 25, 75])
@pytest.mark.parametrize("clean", [CLEAN, GREY, CLEAN // 8], ids=["colour", "grey", "dark"])
def test_white_noise_is_known_for_white(clean, sigma):
    found = diagnose(Blocks.of(add_noise(clean, sigma)))
    assert found == (pytest.approx(sigma, rel=0.06), 1, False, False)


@pytest.mark.parametrize("quality", [60, 80, 95])
def test_so_is_white_noise_that_was_then_compressed(quality):
    found = diagnose(Blocks.of(as_jpeg(add_noise(CLEAN, 20), quality)))
    assert found == (pytest.approx(20 * ALLOWANCE, rel=0.1), 1, False, True)


@pytest.mark.parametrize(("sigma", "quality"), [(10, 70), (12, 60)])
def test_a_grey_jpeg_that_lost_its_finest_noise_is_still_white(sigma, quality):
    saved = as_jpeg(add_noise(GREY[..., 0], sigma), quality)
    assert diagnose(Blocks.of(saved[..., None])).whiteness > 0.5


@pytest.mark.parametrize("kind", OTHER_NOISE)
def test_other_noise_is_not(kind):
    found = diagnose(Blocks.of(OTHER_NOISE[kind]))
    assert (found.whiteness, found.is_graphics) == (0, False)


def test_a_fine_pattern_is_not_taken_for_monochrome_noise():
    depth = np.random.default_rng(0).uniform(8, 24, (32, 32, 1)).repeat(8, 0).repeat(8, 1)
    stripes = np.cos(np.pi * np.arange(256))[:, None] * depth
    noisy = add_noise(rounded(128 + stripes.repeat(3, -1)), 15)
    assert estimate_sigma(noisy) == pytest.approx(15, rel=0.05)


def test_even_monochrome_noise_is_measured_under_white_noise():
    noisy = add_noise(rounded(CLEAN + 15 * DRAWS[..., :1]), 10)
    assert estimate_sigma(noisy) == pytest.approx(np.hypot(15 * 3**0.5, 10), rel=0.05)


def test_patches_of_fine_texture_do_not_make_white_noise_uneven():
    rows, columns = np.indices(GREY.shape[:2])[..., None]
    weave = 60 * np.cos(np.pi * (rows + 0.5) / 2) * np.cos(np.pi * (columns + 0.5) / 2)
    noisy = add_noise(rounded(128 + weave * (rows < 64)), 15)
    assert diagnose(Blocks.of(noisy))[:2] == (pytest.approx(15, rel=0.05), 1)


def test_whiteness_falls_gradually():
    def whiteness(tilt):
        noisy = rounded(CLEAN + 20 * np.linspace(1 - tilt, 1 + tilt, 256)[:, None] * DRAWS)
        return diagnose(Blocks.of(noisy)).whiteness

    shares = np.array([whiteness(tilt) for tilt in np.arange(0, 0.4, 0.01)])
    assert (shares[0], shares[-1]) == (1, 0)
    assert np.abs(np.diff(shares)).max() < 0.35


def test_a_quiet_border_does_not_hide_the_noise():
    noisy = add_noise(CLEAN, 25)
    noisy[:80] = rounded(16 + 1.5 * DRAWS[:80])
    assert estimate_sigma(noisy) == pytest.approx(25, rel=0.05)
    assert diagnose(Blocks.of(noisy)).whiteness == 1


@pytest.mark.parametrize("size", [9, 14, 60])
def test_text_is_graphics(size):
    page = Image.new("RGB", (200, 160), "wheat")
    ImageDraw.Draw(page).text((4, 4), "Sphinx of black quartz\n" * 20, "navy", font_size=size)
    assert diagnose(Blocks.of(np.asarray(page))).is_graphics


def test_scattered_photons_are_not_graphics():
    assert not diagnose(Blocks.of(counted(GREY / 40, 30))).is_graphics


@pytest.mark.parametrize("tint", [(0, 1, 0), (1, 0.9, 0.7), (1, 0, 1), (1, 1, 1)])
def test_a_tint_is_found_beside_a_mark(tint):
    tinted = rounded(add_noise(GREY, 25) * np.array(tint))
    tinted[:30, :30] = add_noise(CLEAN[:30, :30], 25)
    np.testing.assert_allclose(find_tint(Blocks.of(tinted)), tint, atol=0.01)


@pytest.mark.parametrize("kind", ["uneven", "an empty channel", "uneven, as a JPEG"])
def test_colour_noise_has_no_tint(kind):
    assert find_tint(Blocks.of(OTHER_NOISE[kind])) is None


def test_the_variance_of_shot_noise_is_found_at_each_brightness():
    slope, floor = fit_noise_line(Blocks.of(counted(GREY // 2, 4)))
    for brightness in (0.1, 0.4):
        assert slope * brightness + floor == pytest.approx(brightness * 4 / 255, rel=0.15)
    assert fit_noise_line(Blocks.of(OTHER_NOISE["grain"])) is None


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 3]), st.integers(0, 255))
def test_any_picture_gets_a_diagnosis(height, width, channels, sigma):
    blocks = Blocks.of(add_noise(photo(height, width)[..., :channels], sigma))
    with np.errstate(all="raise"):
        found, tint = diagnose(blocks), find_tint(blocks)
    assert 0 <= found.whiteness <= 1 and 0 <= found.sigma <= 255
    assert tint is None or tint.max() == 1
