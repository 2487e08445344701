"""The README's path for each kind of user, run by a shell from a wheel, outside the checkout."""

import functools
import os
import re
import site
import subprocess
import sys
import venv
from pathlib import Path
from subprocess import PIPE, STDOUT

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from dn50_jax import add_noise, psnr
from dn50_jax.images import read_rgb
from dn50_jax.noise.camera import in_dim_light
from dn50_jax.weights.export import export
from dn50_jax.weights.loading import load_weights
from tests.helpers import photo, save
from tests.test_docs import ROOT, blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="the README's commands are a POSIX shell's"),
]


def output_of(*words, **options):
    finished = subprocess.run(words, stdout=PIPE, stderr=STDOUT, encoding="utf-8", **options)
    assert finished.returncode == 0, finished.stdout
    return finished.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A virtual environment that holds only the wheel, and borrows this one's dependencies."""
    folder = tmp_path_factory.mktemp("environment")
    output_of(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    output_of(*pip, "install", "--no-deps", "--no-index", "--ignore-installed", wheel, cwd=folder)
    # Python does not follow the .pth files in these folders, so an editable install stays unseen.
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return folder


@pytest.fixture
def run(environment, tmp_path, monkeypatch):
    """Runs a program in an empty folder, as a user who has activated that environment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
    for name in ("PYTHONPATH", "JAX_DISABLE_MOST_OPTIMIZATIONS"):
        monkeypatch.delenv(name, raising=False)
    return functools.partial(output_of, timeout=600)


def follow(run, section):
    (commands,) = blocks("README.md", "sh", section)
    printed = run("sh", "-e", "-c", commands)
    assert "warning:" not in printed
    return printed


def test_the_wheel_runs_the_demo_without_the_checkout(run, environment):
    code = "import sys, dn50_jax; print(dn50_jax.__file__, *sys.path, sep='\\n')"
    package, *search_path = map(Path, run("python", "-c", code).splitlines())
    assert package.is_relative_to(environment)
    assert ROOT not in search_path
    white, white_denoised, phone, phone_denoised = map(
        float, re.findall(r"([\d.]+) dB", run("dn50", "demo"))
    )
    assert white_denoised > white + 10
    assert phone_denoised > phone + 3
    assert Path("dn50_demo.png").exists()


def test_someone_with_photographs(run):
    clean, exif = photo(128, 128), Image.Exif()
    exif[ExifTags.Base.Model] = "A phone"
    save(Path("photos/2024/scan.png"), add_noise(clean, 25))
    Image.fromarray(in_dim_light(clean)).save("photos/night.jpg", quality=95, exif=exif)

    follow(run, "If you have photographs")

    def score(path):
        return psnr(read_rgb(Path(path)), clean)

    assert score("clean/2024/scan.png") > score("photos/2024/scan.png") + 6
    assert score("clean/night.jpg") > score("grainier.jpg") > score("photos/night.jpg") + 1
    with Image.open("clean/night.jpg") as result:
        assert (result.format, result.getexif()[ExifTags.Base.Model]) == ("JPEG", "A phone")


def test_someone_with_a_microscope(run):
    section, dark_level = "If you have a microscope", 100
    bright, dim = photo(96, 96)[..., 1] / 4, photo(96, 96, top=0)[..., 0] / 12
    photons = np.array([[bright, dim]] * 3)
    counts = (dark_level + np.random.default_rng(0).poisson(photons)).astype(np.uint16)
    tifffile.imwrite("cells.ome.tif", counts, metadata={"axes": "TCYX", "PhysicalSizeX": 0.65})

    follow(run, section)
    (script,) = blocks("README.md", "python", section)
    run("python", "-c", f"{script}tifffile.imwrite('from_python.tif', clean)")

    with tifffile.TiffFile("cells_clean.ome.tif") as file:
        result = file.asarray()
        assert (file.series[0].axes, result.dtype) == ("TCYX", np.uint16)
        assert 'PhysicalSizeX="0.65"' in file.ome_metadata
    before, after = (np.square(x - (dark_level + photons)).mean((2, 3)) for x in (counts, result))
    assert (after < before / 2).all()
    np.testing.assert_array_equal(tifffile.imread("from_python.tif"), result)


def test_a_researcher(run):
    export(load_weights("fast"), Path("net_g.pth"))
    for number in range(2):
        save(Path(f"testset/{number}.png"), photo(64, 64, top=60 * number))

    printed = follow(run, "If you are a researcher")

    noisy = float(re.search(r"noisy PSNR ([\d.]+)", printed)[1])
    scores = {name: float(x) for name, x in re.findall(r"^(\S+): PSNR ([\d.]+)", printed, re.M)}
    assert list(scores) == ["net_g.pth", "runs/swift-demo", "default"]
    assert min(scores.values()) > noisy + 6
    table = Path("table.tex").read_text(encoding="utf-8")
    assert all(name.replace("_", r"\_") in table for name in scores)
