import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dn50_jax
from dn50_jax import Denoiser, UserError, add_noise
from dn50_jax.inference.self_ensemble import self_ensemble
from dn50_jax.plan import InferencePlan, Member, Tiling
from tests.helpers import function_weights, photo, save_network, tiny


def denoiser_of(function, tile=32, views=1, trained_for=None, **settings):
    weights = function_weights(function, **trained_for or {})
    plan = InferencePlan((Member("function", tilings=(Tiling(tile),), self_ensemble=views),))
    return Denoiser(dataclasses.replace(weights, plan=plan), **settings)


@pytest.fixture(scope="module")
def inverter():
    return denoiser_of(lambda x, levels: 1 - x, views=8)


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (33, 63), (481, 321), (5, 4000)])
def test_every_pixel_returns_to_its_place(inverter, size):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    np.testing.assert_array_equal(inverter(pixels), 255 - pixels, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_shape_type_and_alpha_are_kept(inverter, dtype, channels):
    white = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    pixels = (np.random.default_rng(0).random((40, 20, *channels)) * white).astype(dtype)
    original, expected = pixels.copy(), white - pixels
    if channels in [(2,), (4,)]:
        expected[..., -1] = pixels[..., -1]
    np.testing.assert_allclose(inverter(pixels), expected, atol=1e-3, strict=True)
    np.testing.assert_array_equal(pixels, original)


def test_mixed_sizes_compile_few_programs():
    counted = chex.assert_max_traces(lambda x, levels: x, 8)
    denoiser = denoiser_of(counted, tile=128)
    for height, width in np.random.default_rng(0).integers(1, 300, (40, 2)):
        assert denoiser(np.zeros((height, width), np.uint8)).shape == (height, width)


@pytest.mark.parametrize("shape", [(6, 6), (4, 6)])
@pytest.mark.parametrize(("views", "at_once"), [(4, 1), (8, 2), (8, 8)])
def test_the_self_ensemble_is_the_mean_over_views(shape, views, at_once):
    x = np.random.default_rng(0).random((2, *shape, 3), np.float32)

    def lopsided(x):
        return x.cumsum(1) + 2 * x.cumsum(2) ** 2

    expected = [
        np.rot90(lopsided(np.rot90(x[:, ::step], turns, (1, 2))), -turns, (1, 2))[:, ::step]
        for step in (1, -1)[: views // 4]
        for turns in range(4)
    ]
    actual = jax.jit(lambda x: self_ensemble(lopsided, x, views, at_once))(x)
    np.testing.assert_allclose(actual, np.mean(expected, 0), rtol=1e-5)


def test_strength_blends_with_the_input():
    result = denoiser_of(lambda x, levels: 0 * x, strength=0.25)(np.full((4, 4), 200, np.uint8))
    assert (result == 150).all()


def test_non_finite_output_is_an_error():
    with pytest.raises(UserError, match="NaN"):
        denoiser_of(lambda x, levels: x.at[:, 0, 0].set(jnp.nan))(photo())


@pytest.mark.parametrize(
    ("clipped", "corrects", "reach"), [(False, True, 0.13), (False, False, 0), (True, True, 0)]
)
def test_the_clipping_correction(clipped, corrects, reach, caplog):
    settings = {"trained_for": {"clipped": clipped}, "correct_clipping": corrects, "sigma": 51}
    denoiser = denoiser_of(lambda x, levels: 0.25 + x / 2, **settings)
    seen = 2 * denoiser(np.array([[0, 0.01, 0.99, 1]], np.float32))[0] - 0.5
    np.testing.assert_allclose(seen, [-reach, 0.01, 0.99, 1 + reach], atol=1e-6)
    assert ("clipping correction is applied" in caplog.text) == bool(reach)
    assert ("clipping corrected" in denoiser.describe()) == bool(reach)


def test_sigma_is_estimated_unless_given():
    denoiser = denoiser_of(lambda x, levels: 0 * x + levels[:, None, None, None])
    noisy = add_noise(photo(200, 200), 30)
    assert denoiser(noisy).mean() == pytest.approx(30, abs=1)
    assert denoiser(noisy, sigma=7).mean() == 7


def test_weights_for_other_noise_say_so():
    denoiser = denoiser_of(lambda x, levels: x, trained_for={"sigma_range": (50, 50)})
    assert denoiser.run(add_noise(photo(), 50)).warnings == []
    assert "these weights are for σ = 50" in denoiser.run(add_noise(photo(), 10)).warnings[0]
    assert "only colour noise" in denoiser.run(add_noise(photo()[..., 0], 50)).warnings[0]


@pytest.mark.parametrize(
    "pixels",
    [np.zeros((3, 8, 8), "u1"), np.zeros((1, 8, 8, 3), "u1"), np.zeros((0, 4), "u1"),
     np.zeros((4, 4), int), np.full((4, 4), 200.0), np.full((4, 4), np.nan)],
)  # fmt: skip
def test_arrays_that_are_no_picture_are_refused(inverter, pixels):
    with pytest.raises(UserError, match="expected"):
        inverter(pixels)


@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "float16"},
        {"tile": -1},
        {"sigma": 300},
        {"strength": 2},
        {"weights": "nothing.pth"},
    ],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(UserError):
        dn50_jax.load(**settings)


def test_a_random_network_gives_the_same_picture_twice(tmp_path):
    path = save_network(tmp_path / "a.safetensors", tiny("mambairv2"), patch=16)
    first, second = (dn50_jax.load(path, sigma=50)(photo(16, 16) / 255) for _ in range(2))
    np.testing.assert_array_equal(first, second)
