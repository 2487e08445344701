import dataclasses
import inspect
from pathlib import Path

import pytest

from dn50_jax.cli.select import select
from dn50_jax.data.scanning import scan
from dn50_jax.recipe import Selection
from tests.helpers import photo, save

ENCODER = Path(__file__).parents[1] / "data/selection/clip"
SMALL_SCALE = "--min-side", 100, "--best-share", 1, "--encoder", ENCODER


@pytest.fixture(autouse=True)
def photos(tmp_path):
    for index in range(4):
        save(tmp_path / f"photos/{index}.png", photo(100, 200, top=90 * index))
    save(tmp_path / "more/<b>{{ é }}.png", photo())


def test_it_writes_a_list_that_training_reads_and_a_sheet(dn50):
    sources = "photos", "more", "photos"
    run = dn50("data", "select", *sources, "-o", "out/kept.txt", "--count", 2, *SMALL_SCALE)
    assert run.status == 0
    assert "kept 2 of 5 images (too small: 1, enough of its kind: 2)" in run.out
    kept = scan("out/kept.txt")
    assert len(kept) == 2
    assert set(kept) < set(scan("photos"))
    sheet = Path("out/kept.html").read_text("utf-8")
    assert sheet.count("data:image/jpeg") == 5
    assert "more/&lt;b&gt;{{ é }}.png" in sheet
    assert all(image.file_name in sheet.partition("<h2>Dropped")[0] for image in kept)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "-o", "kept.txt"], "no image is 900 pixels"),
        (["photos", "-o", "photos/0.png"], "must end in .txt"),
        (["absent", "-o", "kept.txt"], "absent"),
        (["all.txt", "-o", "./all.txt"], "also an input"),
        (["photos", "-o", "kept.txt", "--best-share", "30"], "--best-share"),
        (["photos", "-o", "kept.txt", "--best-share", "nan"], "--best-share"),
        (["photos", "-o", "kept.txt", "--min-side", "9", "--encoder", "more"], "config.json"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(dn50, arguments, message):
    Path("all.txt").write_text("photos/0.png\n")
    run = dn50("data", "select", *arguments)
    assert (run.status, run.out, run.err.count("\n")) == (1, "", 1)
    assert message in run.err
    assert not list(Path().glob("kept.*"))
    assert Path("all.txt").read_text() == "photos/0.png\n"


def test_the_defaults_are_those_of_recipes():
    parameters = inspect.signature(select).parameters
    defaults = dataclasses.asdict(Selection())
    assert {name: parameters[name].default for name in defaults} == defaults
