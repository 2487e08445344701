import json
from pathlib import Path

import numpy as np
import pytest

import dn50_jax
from dn50_jax.images import read_rgb
from tests.helpers import photo, save


@pytest.fixture
def scores(dn50):
    save(Path("clean/a.png"), photo(45, 61))
    save(Path("clean/b.png"), photo(50, 40, top=200)[..., 0])

    def evaluate(*arguments):
        outcome = dn50("evaluate", *arguments, "--json", "scores.json")
        assert outcome.status == 0, outcome.err
        summary = json.loads(Path("scores.json").read_text())
        return {image["name"]: image["psnr"] for image in summary["models"][0]["images"]}

    return evaluate


def test_the_ntire_protocol(dn50, scores):
    assert dn50("noise", "clean", "-o", "noisy").status == 0
    noisy = read_rgb(Path("noisy/a.png"))
    assert noisy.shape == (40, 56, 3)
    error = dn50_jax.load()(noisy, 50)[4:-4, 4:-4] - photo(40, 56)[4:-4, 4:-4].astype(float)
    assert scores("clean")["a.png"] == pytest.approx(10 * np.log10(255**2 / np.mean(error**2)))


def test_the_academic_protocol(dn50, scores):
    assert dn50("noise", "clean", "-o", "noisy", "--protocol", "academic").status == 0
    noisy = np.load("noisy/a.npy")
    assert noisy.shape == (45, 61, 3)
    assert noisy.min() < 0 < 1 < noisy.max()
    error = np.rint(255 * dn50_jax.load()(noisy, 50)) - photo(45, 61).astype(float)
    expected = 10 * np.log10(255**2 / np.mean(error**2))
    assert scores("clean", "--protocol", "academic")["a.png"] == pytest.approx(expected)


@pytest.mark.parametrize("protocol", ["ntire", "academic"])
def test_saved_noise_scores_as_drawn_noise(dn50, scores, protocol):
    settings = "--protocol", protocol, "--sigma", 25
    dn50("noise", "clean", "-o", "noisy", "--seed", 3, *settings)
    assert scores("clean", "--noisy", "noisy", *settings) == scores("clean", "--seed", 3, *settings)


def test_noise_does_not_depend_on_the_rest_of_the_folder(scores):
    assert scores("clean")["b.png"] == scores("clean/b.png")["b.png"]


def test_every_score_states_its_conditions(dn50, scores):
    out = dn50("evaluate", "clean", "--seed", 7, "--self-ensemble", "--tile", 64, "--blind").out
    for part in (
        "ntire protocol",
        "σ = 50",
        "estimated by",
        "seed 7",
        "tiles of 64",
        "ensemble ×8",
    ):
        assert part in out


def test_the_challenges_names_pair_up_and_strays_are_listed(dn50, scores):
    dn50("noise", "clean", "-o", "noisy")
    Path("noisy/a.png").rename("noisy/anoise50.png")
    Path("noisy/b.png").rename("noisy/c.png")
    assert list(scores("clean", "--noisy", "noisy")) == ["a.png"]
    err = dn50("evaluate", "clean", "--noisy", "noisy").err
    assert "clean/b.png has no partner" in err
    assert "noisy/c.png has no partner" in err


@pytest.mark.parametrize(
    ("extra", "pixels", "arguments", "message"),
    [
        ("clean/c.png", photo(20, 64), "", "too small"),
        ("clean/c.png", None, "", "not a readable"),
        ("noisy/a.png", photo(64, 64), "--noisy noisy", "differ in size"),
        ("noisy/a.png", photo(45, 61), "--noisy noisy --protocol academic", "no .npy arrays"),
        ("noisy/z.png", photo(), "--noisy noisy", "no file in noisy"),
        ("clean/a.jpg", photo(), "--noisy clean", "pair with the same"),
        ("clean/c.png", photo(), "--report clean/c.png", "must end in .html"),
    ],
)
def test_a_mistake_gets_one_line(dn50, scores, extra, pixels, arguments, message):
    Path(extra).write_bytes(b"x") if pixels is None else save(Path(extra), pixels)
    status, out, err = dn50("evaluate", "clean", *arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_report_compares_models_and_keeps_names_as_text(dn50, scores):
    save(Path("clean/<img src=x onerror=alert(1)>.png"), photo())
    dn50("evaluate", "clean", "--weights", "default", "--weights", "fast", "--report", "r.html")
    page = Path("r.html").read_text()
    assert "&lt;img src=x onerror=alert(1)&gt;.png" in page
    assert page.count("<img") == page.count('<img src="data:image/png') == 8
    assert "PSNR 2 − 1" in page
    assert "http" not in page.replace(";base64,", "\0").split("\0")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "low", "high"), [("academic", 27.93, 27.99), ("ntire", 27.8, 28)]
)
@pytest.mark.usefixtures("optimized")
def test_ffdnet_scores_as_published(scores, reference_data, protocol, low, high):
    weights = reference_data / "checkpoints" / "ffdnet_color.pth"
    psnrs = scores(
        reference_data / "testsets" / "CBSD68", "--weights", weights, "--protocol", protocol
    )
    assert low <= np.mean(list(psnrs.values())) <= high


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "published"), [("dncnn_color_blind.pth", 31.24), ("ffdnet_gray.pth", 29.19)]
)
@pytest.mark.usefixtures("optimized")
def test_the_baselines_score_as_published(scores, reference_data, file, published):
    settings = "--weights", reference_data / "checkpoints" / file, "--protocol", "academic"
    psnrs = scores(reference_data / "testsets" / "CBSD68", "--sigma", 25, *settings)
    assert np.mean(list(psnrs.values())) == pytest.approx(published, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "floor"), [("CBSD68", 28.03), ("Kodak24", 29.29)])
@pytest.mark.usefixtures("optimized")
def test_the_bundled_denoiser_beats_ffdnet(scores, reference_data, name, floor):
    assert np.mean(list(scores(reference_data / "testsets" / name, "--blind").values())) >= floor
