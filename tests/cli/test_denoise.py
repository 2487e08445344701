import errno
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dn50_jax import __version__, add_noise, psnr
from dn50_jax.images import find_images, read_rgb
from tests.helpers import photo, save

NOISY = add_noise(photo(), 50)


def test_one_file(dn50):
    status, out, err = dn50("denoise", save(Path("noisy.png"), NOISY), "-o", "clean.png")
    assert (status, out) == (0, "clean.png\n")
    assert "(estimated)" in err
    assert psnr(read_rgb(Path("clean.png")), photo()) > 25


def test_the_kind_of_noise_is_found_or_chosen_and_told(dn50):
    grain = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 20, NOISY.shape), (0, 0), 0.8)
    save(Path("in/camera.png"), (photo() + grain).clip(0, 255).astype(np.uint8))
    save(Path("in/flat.png"), np.full_like(NOISY, 99))
    save(Path("in/white.png"), NOISY)
    camera, flat, white = dn50("denoise", "in", "-o", "out").err.splitlines()
    assert "real noise, as from a camera or microscope, removed" in camera
    assert flat == "in/flat.png: no noise found; the file is copied as it is"
    change = np.sqrt(np.mean((read_rgb(Path("out/white.png")) - NOISY.astype(float)) ** 2))
    assert white.endswith(f"(estimated), removed {change:.1f} levels of 255")
    assert "real noise" in dn50("denoise", "in/white.png", "-o", "out", "--noise", "real").err
    assert "white noise" in dn50("denoise", "in/camera.png", "-o", "out", "--noise", "white").err


def test_grain_in_the_brightness_can_be_kept(dn50):
    path, light = save(Path("a.png"), add_noise(photo() // 2 + 64, 10)), [0.299, 0.587, 0.114]
    changes = []
    for option in ("--brightness-strength", "--color-strength"):
        assert dn50("denoise", path, "-o", "b.png", option, 0).status == 0
        changes.append(read_rgb(Path("b.png")) - read_rgb(path).astype(float))
    assert (changes[0] @ light).std() < 0.5 < 5 < changes[0].std()
    # A few samples meet the ends of the picture's range.
    assert np.quantile(np.ptp(changes[1], axis=-1), 0.99) <= 1 < 4 < changes[1].std()


def test_a_messy_folder_is_mirrored(dn50):
    names = ["a.jpg", "a.png", "été 1/[b].TIF", "été 1/deep/c.bmp"]
    for name in names:
        save(Path("in", name), NOISY)
    for name in ("Thumbs.db", "._a.png", "broken.png", "raw.CR3"):
        Path("in", name).write_bytes(b"x")
    status, _, err = dn50("denoise", "in", "-o", "out", "--sigma", 50)
    assert status == 1
    assert [str(path.relative_to("out")) for path in find_images(Path("out"))] == names
    assert all(part in err for part in ("broken.png", "camera RAW", "2 of 6", "50.0 (given)"))
    assert "Thumbs" not in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in/a.png -o in/a.png", "among the inputs"),
        ("in -o in", "among the inputs"),
        ("in -o link", "among the inputs"),
        ("in -o in/sub", "no record of writing"),
        ("in/a.png -o in/sub/a.png", "no record of writing"),
        ("in -o taken", "is a folder"),
        ("in -o out.zip", "add --challenge-names"),
        ("in -o out.zip --challenge-names", "would both be saved"),
        ("in/a.png in/sub/a.png -o out", "would both be saved"),
        ("in -o in/a.png", "is a file"),
        ("in -o out.png", "need a folder"),
        ("in -o out --weights ~nobody-at-all/x.pth", "is no file"),
        ("in -o out --overlap 600", "overlap of 600"),
        ("in/a.png -o out.gif", "cannot write .gif"),
        ("missing.png -o out.png", "does not exist"),
        ("empty -o out", "holds no images"),
        ("in -o out --weights nothing", "is no file"),
        ("in -o out --precision float16", "float16"),
        ("in -o out --tile 32 --overlap 32", "overlap"),
        ("in -o out --sigma nan", "0 to 255"),
        ("in -o out --noise pink", "pink"),
        ("in -o out --strenght 1", "--strenght"),
        ("in", "--output"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(dn50, arguments, message):
    originals = [save(Path(name), NOISY) for name in ("in/a.png", "in/sub/a.png")]
    Path("link").symlink_to("in")
    Path("empty").mkdir()
    Path("taken/sub/a.png").mkdir(parents=True)
    before = sorted(Path().rglob("*"))
    status, out, err = dn50("denoise", *arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert sorted(Path().rglob("*")) == before
    assert all(np.array_equal(read_rgb(path), NOISY) for path in originals)


@pytest.mark.parametrize("arguments", ["closed/a.png", "a.png --weights closed/x.pth"])
def test_a_file_in_a_closed_folder_is_not_called_missing(dn50, monkeypatch, arguments):
    # Permissions would not stop tests that run as root.
    def stat(path, *, real=os.stat, **options):
        if str(path).startswith("closed/"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, **options)

    save(Path("a.png"), NOISY)
    monkeypatch.setattr(os, "stat", stat)
    status, _, err = dn50("denoise", *arguments.split(), "-o", "out")
    assert (status, err.count("\n")) == (1, 1)
    assert "Permission denied" in err


def test_inputs_are_replaced_when_asked(dn50):
    path = save(Path("a.png"), NOISY)
    assert dn50("denoise", path, "-o", path, "--overwrite").status == 0
    assert psnr(read_rgb(path), photo()) > 25
    # It is now the only copy.
    assert "no record" in dn50("denoise", save(Path("b.png"), NOISY), "-o", path).err


def test_existing_results_can_be_skipped_and_are_no_input(dn50):
    for name in ("in/a.png", "in/b.png", "in/clean/a.png"):
        save(Path(name), NOISY)
    assert dn50("denoise", "in", "-o", "in/clean", "--skip-existing").out == "in/clean/b.png\n"


def test_names_cannot_steer_the_terminal(dn50):
    _, out, err = dn50("denoise", save(Path("[red]\x1b[2J.png"), NOISY), "-o", "out")
    assert "\x1b" not in out + err
    assert "[red]" in err


def test_demo(dn50):
    status, out, _ = dn50("demo")
    noisy, denoised, phone, developed = (float(x.split()[1]) for x in out.splitlines()[:4])
    assert status == 0
    assert denoised > noisy + 12
    assert developed > phone + 6
    assert read_rgb(Path("dn50_demo.png")).shape == (1024, 1024, 3)


def test_the_demo_replaces_no_picture_of_the_users(dn50):
    status, _, err = dn50("demo", "-o", save(Path("mine.png"), NOISY))
    assert status == 1
    assert "--overwrite" in err


def test_the_version_needs_no_command(dn50):
    assert dn50("--version") == (0, f"dn50_jax {__version__}\n", "")


def test_help_imports_nothing_heavy():
    script = "import sys, dn50_jax.cli as c; c.main(['--help']); assert 'numpy' not in sys.modules"
    assert b"denoise" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.usefixtures("optimized")
def test_every_format_sample_keeps_its_size_depth_alpha_and_orientation(dn50, reference_data):
    folder = reference_data / "formats"
    assert dn50("denoise", folder, "-o", "out", "--tile", 256).status == 0
    for source in find_images(folder):
        target = "out" / source.relative_to(folder)
        with Image.open(source) as before, Image.open(target) as after:
            assert after.size == before.size
            assert after.getexif().get(0x0112) == before.getexif().get(0x0112)
            assert after.has_transparency_data == before.has_transparency_data
            # Byte 24 of a PNG is its depth, which for a palette is only that of the index.
            if source.suffix == ".png" and before.mode != "P" and "transparency" not in before.info:
                assert target.read_bytes()[24:26] == source.read_bytes()[24:26]
        pixels = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in (source, target)]
        assert pixels[0].dtype == pixels[1].dtype
        if pixels[0].shape[2:] == (4,):
            np.testing.assert_array_equal(pixels[0][..., 3], pixels[1][..., 3])


def test_results_can_be_named_as_the_challenge_expects(dn50, tmp_path):
    for name in ("0901noise50.png", "noise50.png", "plain.png"):
        save(tmp_path / "in" / name, photo(8, 8))
    written = dn50("denoise", "in", "-o", "out", "--challenge-names").out.split()
    assert written == ["out/0901.png", "out/noise50.png", "out/plain.png"]
    save(tmp_path / "in/0901.png", photo(8, 8))
    assert "both be saved" in dn50("denoise", "in", "-o", "out", "--challenge-names").err


@pytest.mark.parametrize("command", ["denoise in.png -o", "evaluate in.png --json", "export -o"])
def test_an_address_is_not_taken_for_a_folder(dn50, tmp_path, command):
    save(tmp_path / "in.png", photo())
    assert "gs://bucket/out cannot be used" in dn50(*command.split(), "gs://bucket/out").err
