import subprocess
import sys

import jax
import numpy as np
import pytest

import dn50_jax
from tests.helpers import photo, save_network, tiny

WITHOUT_US = """
import sys, jax, numpy as np
denoise = jax.export.deserialize(bytearray(open("model.jax", "rb").read())).call
np.savez("out.npz", **{name: denoise(x, np.float32(50)) for name, x in np.load("in.npz").items()})
assert "dn50_jax" not in sys.modules
"""


def noisy(height, width):
    return dn50_jax.add_noise(photo(height, width), 50) / np.float32(255)


def test_the_artefact_runs_at_any_size_without_the_package(dn50):
    assert "[batch,8*rows,8*columns,3]" in dn50("export", "-o", "model.jax").err
    inputs = {"one": noisy(8, 24)[None], "two": np.stack([noisy(32, 16)] * 2)}
    np.savez("in.npz", **inputs)
    subprocess.run([sys.executable, "-c", WITHOUT_US], check=True)
    model = jax.jit(dn50_jax.load().model)
    for name, output in np.load("out.npz").items():
        np.testing.assert_allclose(output, model(inputs[name]), atol=1e-5)


@pytest.mark.parametrize(("architecture", "size"), [("swinir", []), ("hat", ["--size", "8x12"])])
def test_the_artefact_corrects_clipping_as_the_denoiser_does(dn50, tmp_path, architecture, size):
    weights = save_network(tmp_path / "w.safetensors", tiny(architecture), clipped=False)
    if size:
        assert "--size" in dn50("export", "--weights", weights, "-o", "model.jax").err
    assert dn50("export", "--weights", weights, "-o", "model.jax", *size).status == 0
    artefact = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    output = artefact.call(noisy(8, 12)[None], np.float32(50))[0]
    expected = dn50_jax.load(weights, tile=0, sigma=50)(noisy(8, 12))
    np.testing.assert_allclose(output.clip(0, 1), expected, atol=1e-5)
