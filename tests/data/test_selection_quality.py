import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy import stats

from dn50_jax.data.selection.quality import measure
from dn50_jax.data.selection.statistics import fit
from dn50_jax.images import read_rgb
from dn50_jax.photos import PHOTOS
from tests.helpers import photo

EXPECTED = json.loads((Path(__file__).parent / "selection/expected.json").read_text())["qualities"]


@pytest.mark.parametrize("name", EXPECTED)
def test_scores_match_scipy_pyteenybrisque_and_basicsr(name):
    sharpness, brisque, niqe = EXPECTED[name]
    quality = measure(read_rgb(PHOTOS / name))
    assert quality.sharpness == pytest.approx(sharpness, rel=1e-3)
    assert quality.brisque == pytest.approx(brisque, abs=0.15)
    assert quality.niqe == pytest.approx(niqe, abs=0.02)


@pytest.mark.parametrize("shape", [0.7, 1, 2])
def test_fit_recovers_a_lopsided_distribution(shape):
    rng = np.random.default_rng(0)
    sizes = np.abs(stats.gennorm(shape).rvs((400, 400), rng))
    samples = np.where(rng.random(sizes.shape) < 1 / 3, -sizes, 2 * sizes)
    found, deviation = fit(samples), stats.gennorm(shape).std()
    expected = shape, deviation, 2 * deviation, samples.mean()
    assert (found.shape, found.left, found.right, found.mean) == pytest.approx(expected, rel=0.03)


def test_blur_and_noise_score_worse():
    clean = photo(288, 288)
    noise = np.random.default_rng(0).normal(0, 25, clean.shape)
    good, blurred = measure(clean), measure(cv2.GaussianBlur(clean, (0, 0), 2))
    noisy = measure((clean + noise).clip(0, 255).astype(np.uint8))
    assert blurred.sharpness < good.sharpness
    assert min(blurred.brisque, noisy.brisque) > good.brisque
    assert min(blurred.niqe, noisy.niqe) > good.niqe


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (200, 200)])
@pytest.mark.parametrize("level", [0, 77])
def test_blank_pictures_rank_last_and_are_never_nan(shape, level):
    quality = measure(np.full((*shape, 3), level, np.uint8))
    assert (quality.sharpness, quality.niqe) == (0, math.inf)
    assert not math.isnan(quality.brisque)
