"""Training on pictures that bring their own noise."""

import cv2
import jax
import numpy as np
import pytest

from dn50_jax import UserError, add_noise, psnr, recipe
from dn50_jax.data.sources import build_catalog
from dn50_jax.noise.own import measure_own_noise
from dn50_jax.pixels import to_unit
from dn50_jax.plan import TrainedFor
from dn50_jax.sharding import data_mesh
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.default_weights import with_default_as
from dn50_jax.training.objectives.score_matching import ScoreMatching
from dn50_jax.training.overrides import load_recipe
from dn50_jax.training.starting import with_best_starts
from dn50_jax.training.trainer import train
from dn50_jax.training.validation import NoisyValidator
from tests.helpers import journal, photo, save, save_network, tiny

CLEAN = photo(192, 192, top=20) // 4 * 3 + 8
LEVELS_PER_PHOTON = 2


def shot(clean, seed=0):
    photons = np.random.default_rng(seed).poisson(clean / LEVELS_PER_PHOTON)
    return (LEVELS_PER_PHOTON * photons).clip(0, 255).astype(np.uint8)


def blotchy(clean):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 30, clean.shape), None, 0.7)
    return (clean + noise).clip(0, 255).astype(np.uint8)


def uneven(clean):
    sigmas = np.where(np.arange(len(clean)) // 48 % 2, 8, 24)[:, None, None]
    noise = sigmas * np.random.default_rng(0).normal(size=clean.shape)
    return (clean + noise).clip(0, 255).astype(np.uint8)


def white(clean):
    return add_noise(clean, 25)


def planned(folder, name, add, count=2, overrides=()):
    for number in range(count):
        save(folder / f"noisy/{number}.png", add(CLEAN))
        save(folder / f"clean/{number}.png", CLEAN)
    asked = load_recipe(name, overrides)
    data = [f"noisy={folder}/noisy"] + [f"clean={folder}/clean"] * (name == "paired")
    return asked, build_catalog(data, [run.data for run in asked.runs])


@pytest.mark.parametrize("stains", [(1, 1, 1), (0, 1, 0), (1, 0, 1)])
def test_shot_noise_is_measured_in_each_channel(stains):
    noise = measure_own_noise(shot(CLEAN) * np.uint8(stains))
    assert noise.kind == "shot"
    for line, is_stained, level in zip(noise.lines, stains, CLEAN.mean((0, 1)) / 255, strict=True):
        expected = is_stained * level * LEVELS_PER_PHOTON / 255
        assert line.slope * level + line.floor == pytest.approx(expected, rel=0.1)


def test_score_matching_adds_noise_that_grows_as_the_pictures_own_does():
    noisy = np.float32([0.1, 0.4, 0.9]) + np.zeros((64, 16, 16, 1), np.float32)
    lines = np.broadcast_to(np.float32([0.01, 0]), (64, 3, 2))
    pairs = Pairs(noisy, noisy, np.ones(64), lines)
    examples = ScoreMatching(recipe.ScoreMatching(1.5)).examples(pairs, jax.random.key(0))
    added = np.square(examples.noisier - noisy).mean((0, 1, 2))
    np.testing.assert_allclose(added / added[0], [1, 4, 9], rtol=0.1)


@pytest.mark.parametrize("add", [white, shot])
def test_validation_without_clean_pictures_estimates_the_true_score(add):
    def blur(x, sigma=None):
        return sum(jax.numpy.roll(x, shift, (1, 2)) for shift in np.ndindex(2, 2)) / 4

    noisy = add(CLEAN)[None]
    validator = NoisyValidator(noisy, [measure_own_noise(noisy[0])], lambda _: blur, data_mesh())
    true = psnr(np.asarray(blur(to_unit(noisy))[0]), CLEAN)
    assert validator({}, TrainedFor())[0] == pytest.approx(true, abs=0.5)
    assert validator.noisy_psnr == pytest.approx(psnr(noisy[0], CLEAN), abs=0.3)


@pytest.mark.parametrize(
    ("name", "add", "start"),
    [("paired", white, "medium"), ("paired", blotchy, "real"),
     ("noisy_only", white, "medium"), ("noisy_only", shot, "real")],
)  # fmt: skip
def test_a_run_starts_from_the_bundled_network_for_its_noise(tmp_path, name, add, start):
    asked, catalog = planned(tmp_path, name, add)
    chosen = with_best_starts(asked, catalog, None)
    assert chosen.weights_of("start") == start
    assert with_best_starts(asked, catalog, chosen) == chosen
    # Work that began from another network goes on with it.
    begun = with_default_as(asked, lambda *_: "fast")
    assert with_best_starts(asked, catalog, begun) == begun


def test_weights_that_the_user_names_are_kept(tmp_path):
    asked, catalog = planned(tmp_path, "paired", blotchy, overrides=["weights=fast"])
    assert with_best_starts(asked, catalog, None) == asked


@pytest.mark.parametrize(
    "add", [blotchy, uneven, lambda x: white(x[..., 1:2]) * np.uint8([1, 1, 0])]
)
def test_noise_that_noisy_pictures_cannot_teach_is_refused(tmp_path, add):
    with pytest.raises(UserError, match="can teach only white or shot noise"):
        with_best_starts(*planned(tmp_path, "noisy_only", add), None)


def test_that_noise_is_refused_whatever_the_starting_weights(tmp_path):
    asked, catalog = planned(tmp_path, "noisy_only", blotchy, overrides=["weights=fast"])
    with pytest.raises(UserError, match="can teach only white or shot noise"):
        with_best_starts(asked, catalog, None)


@pytest.mark.parametrize("name", ["noisy_only", "paired"])
def test_part_of_a_lone_picture_is_held_back(tmp_path, name):
    asked, catalog = planned(tmp_path, name, white, count=1)
    data = asked.runs[0].data
    (pool,), strip = catalog.pools(data), catalog.held_out(data)
    parts = [pool.images[0].read(), np.hstack([square.read() for square in strip])]
    np.testing.assert_array_equal(np.vstack(parts), strip[0].whole().read())


def test_noisy_only_hands_back_its_start_rather_than_something_worse(tmp_path, caplog):
    start = save_network(tmp_path / "start.safetensors", tiny("ffdnet"), sigma_range=(0, 75))
    overrides = [f"weights={start}", "rate=3", "steps=3", "patch=16", "optimizer.name=adam"]
    train(*planned(tmp_path, "noisy_only", shot, overrides=overrides), tmp_path / "work")
    first, *_, last = journal(tmp_path / "work")
    assert first["validation_psnr"] > last["validation_psnr"]
    assert "did not improve on its starting weights" in caplog.text
