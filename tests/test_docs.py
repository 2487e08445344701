"""The manual, followed as it is written."""

import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import typer

import dn50_jax
from dn50_jax import cli, main
from dn50_jax.models import ARCHITECTURES
from dn50_jax.training.overrides import load_recipe
from dn50_jax.weights.export import export
from dn50_jax.weights.loading import load_weights
from tests.helpers import photo, save, save_network, tiny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TRAIN = ["python", "-m", "dn50_jax.main"]
BRIEFLY = ["--config.steps=2", "--config.patch=16"]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def blocks(page, language, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words for words in lines if words[:1] == ["dn50"] or words[:3] == TRAIN]


def run(block):
    for words in commands(block):
        main.main(words[3:] + BRIEFLY) if words[:3] == TRAIN else cli.main(words[1:])


def pictures(folder, name="{}.png"):
    return [save(Path(folder, name.format(n)), photo(32, 32, top=40 * n)) for n in range(3)]


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_command_has_the_options_that_it_is_given():
    Path("mine.py").write_text("from configs.baseline import recipe")
    found = [words for page in PAGES for block in blocks(page, "sh") for words in commands(block)]
    assert len(found) > 25
    for words in found:
        if words[:3] == TRAIN:
            options = main._parse(words[3:])
            load_recipe(options.config, options.overrides)
        elif words[1] != "--networks":
            command, words = typer.main.get_command(cli.app), words[1:]
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("dn50", words)


def test_fine_tuning_a_checkpoint():
    export(load_weights(save_network(Path("x.safetensors"), tiny("ffdnet"))), Path("net_g.pth"))
    pictures("PHOTOS"), pictures("HELD_OUT"), pictures("TEST_LR", "090{}noise50.png")
    run(blocks("docs/recipes.md", "sh")[0])
    assert "runs/mine" in Path("report.html").read_text()
    assert sorted(path.stem for path in Path("submission").iterdir()) == ["0900", "0901", "0902"]
    assert dn50_jax.load("runs/mine").model.config == tiny("ffdnet").config


def test_adding_a_network(monkeypatch, capsys):
    Path("mine.py").write_text(blocks("docs/architecture.md", "python")[0])
    pictures("PHOTOS"), save(Path("photo.png"), photo(8, 8))
    try:
        run(blocks("docs/architecture.md", "sh")[0])
        model = dn50_jax.load("runs/shallow").model
    finally:
        del ARCHITECTURES["shallow"]
    assert Path("clean.png").exists()
    gradient = jax.jit(jax.grad(lambda model, x: model(x).sum()))(model, np.ones((1, 4, 4, 3)))
    assert all(map(np.any, jax.tree.leaves(gradient)))
    with pytest.raises(dn50_jax.UserError, match="--networks"):
        dn50_jax.load("runs/shallow")


def test_the_python_page():
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["x_gradient"].shape == (1, 48, 64, 3)
    assert (names["stack"].shape, names["stack"].dtype) == ((4, 2, 48, 64), ">u2")
    assert dn50_jax.psnr(names["clean"], names["reference"]) > 35
