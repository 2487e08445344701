"""The bundled denoiser, with its defaults, on a photograph that it never saw."""

import jax
import numpy as np
import pytest

import dn50_jax
from dn50_jax import add_noise, psnr
from dn50_jax.weights.loading import BUNDLED
from tests.helpers import photo

CLEAN = photo(256, 256, top=0, left=100)


@pytest.fixture(scope="module")
def denoiser():
    return dn50_jax.load()


def test_the_file_is_small():
    assert all(path.stat().st_size <= 15e6 for path in BUNDLED.values())


@pytest.mark.parametrize(("sigma", "least"), [(5, 39), (15, 34), (25, 32), (50, 29), (75, 26.5)])
def test_any_sigma_is_removed_without_being_told(denoiser, sigma, least):
    noisy = add_noise(CLEAN, sigma)
    blind = psnr(denoiser(noisy), CLEAN)
    assert blind > least
    assert sigma not in (15, 25, 50) or blind > psnr(denoiser(noisy, sigma), CLEAN) - 0.05


def test_grey_in_grey_out(denoiser):
    clean = CLEAN[..., 1]
    noisy = add_noise(clean, 50)
    result = denoiser(noisy)
    assert psnr(result, clean) > 27
    np.testing.assert_array_equal(denoiser(np.dstack([noisy] * 3)), np.dstack([result] * 3))


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (255, 0, 0), (30, 140, 200)])
def test_flat_colour_stays_flat(denoiser, color):
    flat = np.full((256, 256, 3), color, np.uint8)
    np.testing.assert_array_equal(denoiser(flat), flat)
    assert psnr(denoiser(add_noise(flat, 50)), flat) > 35


def test_a_clean_photograph_is_nearly_unchanged(denoiser):
    assert psnr(denoiser(CLEAN), CLEAN) > 45


@pytest.mark.slow
def test_seams_are_no_worse_than_elsewhere():
    ramp = np.linspace(60, 200, 640)[:, None] + np.array([-30, 0, 30])
    sky = np.broadcast_to(ramp, (1024, 640, 3)).astype(np.uint8)
    tiled, whole = (
        np.square(dn50_jax.load(tile=tile)(add_noise(sky, 50)) - sky.astype(float)).mean((0, 2))
        for tile in (256, 0)
    )
    # Relative to no tiles at all, since some columns drew worse noise than others.
    seams, middle = np.r_[192:256, 384:448], np.r_[256:384]
    assert (
        tiled[seams].sum() / whole[seams].sum() <= 1.02 * tiled[middle].sum() / whole[middle].sum()
    )


def test_bfloat16_costs_next_to_nothing(denoiser):
    noisy = add_noise(CLEAN, 50)
    rounded = dn50_jax.load(precision="bfloat16")(noisy)
    assert psnr(rounded, CLEAN) == pytest.approx(psnr(denoiser(noisy), CLEAN), abs=0.02)


def test_the_model_works_under_jax_transforms(denoiser):
    x = add_noise(photo(16, 16), 50)[None, None] / np.float32(255)
    gradient = jax.jit(jax.vmap(jax.grad(lambda x: denoiser.model(x, 50).sum())))(x)
    # Brightening every pixel brightens the result about as much.
    assert gradient.mean() == pytest.approx(1, abs=0.3)
