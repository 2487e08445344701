"""Files that any release wrote must open, whole, in this one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import dn50_jax
from dn50_jax.data.scanning import scan
from dn50_jax.data.sources import demo_catalog
from dn50_jax.training.trainer import train
from tests.formats.record import PACKED, PICTURE, RECIPE

every_version = pytest.mark.parametrize("folder", [Path(__file__).parent / "v1"], ids=["v1"])


@every_version
def test_weights_denoise_as_they_did(folder):
    denoised = dn50_jax.load(folder, sigma=50)(PICTURE)
    np.testing.assert_allclose(denoised, np.load(folder / "denoised.npy"), atol=1e-5)


@every_version
def test_checkpoints_resume(folder, tmp_path, caplog):
    shutil.copytree(folder / "workdir", tmp_path / "workdir")
    with caplog.at_level("INFO", "dn50_jax"):
        model = train(RECIPE, demo_catalog(), tmp_path / "workdir")
    assert caplog.text.count("resuming") == len(RECIPE.runs)
    np.testing.assert_equal(load_file(model), load_file(folder / "model.safetensors"))


@every_version
def test_packed_data_holds_its_pixels(folder):
    (image,) = scan(str(folder / "pack"))
    np.testing.assert_array_equal(image.read(), PACKED)
