"""What can be done with a finished work directory: reuse, repair, extend and average."""

import errno
import gzip
import json
import os
import re
import shutil
from unittest.mock import Mock

import numpy as np
import orbax.checkpoint as ocp
import pytest

from dn50_jax import UserError, cli
from dn50_jax.data.sources import build_catalog, demo_catalog
from dn50_jax.recipe import Data, InferencePlan, Member, Phase, Recipe
from dn50_jax.training.checkpoints import Checkpoints
from dn50_jax.training.extension import extended
from dn50_jax.training.journal import Journal
from dn50_jax.training.overrides import load_recipe, override
from dn50_jax.training.trainer import train
from dn50_jax.training.workdir import claim
from dn50_jax.weights.loading import load_weights
from tests.helpers import journal, photo, randomized, save, save_network, small_run, tensors, tiny

RUN = small_run(phases=(Phase(16, 8, 2), Phase(16, 8, 4)), ema=0.5)
PLAN = InferencePlan((Member("only", self_ensemble=4),))
RECIPE = Recipe((RUN,), PLAN, log_every=1, checkpoint_every=2, keep_checkpoints=3, profile_steps=2)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(RECIPE, demo_catalog(), tmp_path_factory.mktemp("original")).parent


@pytest.fixture
def workdir(original, tmp_path):
    return shutil.copytree(original, tmp_path / "work")


def again(workdir, *overrides):
    return train(override(RECIPE, ["profile_steps=0", *overrides]), demo_catalog(), workdir)


def test_a_profile_holds_just_the_steps_that_were_asked_for(original):
    (trace,) = original.glob("tensorboard/only/plugins/profile/*/perfetto_trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert [e["args"]["step_num"] for e in events if e.get("name") == "train"] == ["3", "4"]


@pytest.mark.parametrize("also", ["", "model.safetensors", "**/*.safetensors"])
def test_results_without_their_config_are_refused(workdir, also):
    for path in (workdir / "config.json", *(workdir.glob(also) if also else ())):
        path.unlink()
    with pytest.raises(UserError, match=r"no config\.json"):
        again(workdir, "sigma=25")
    assert not (workdir / "config.json").exists()


def test_a_journal_that_a_crash_has_damaged_keeps_its_sound_lines(tmp_path):
    lines = [json.dumps({"run": "only", "step": step}) for step in (1, 2, 3)]
    (tmp_path / "metrics.jsonl").write_text("\n".join([lines[0], "\0\0", *lines[1:], '{"ru']))
    Journal(tmp_path, "only", resumed_at=2).close()
    assert [line["step"] for line in journal(tmp_path)] == [1, 2]


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_a_record_that_the_disk_fails_to_find_is_not_replaced(workdir, monkeypatch, name):
    def stat(path, *, real=os.stat, **options):
        if str(path).endswith(name):
            raise OSError(errno.EIO, "Input/output error", str(path))
        return real(path, **options)

    before = (workdir / name).read_bytes()
    (workdir / "model.safetensors").unlink()
    (workdir / "runs/only/final.safetensors").unlink()
    monkeypatch.setattr(os, "stat", stat)
    with pytest.raises((OSError, UserError), match="Input/output error"):
        again(workdir)
    assert (workdir / name).read_bytes() == before


def begun(workdir, recipe, catalog):
    with claim(workdir, recipe, catalog.fingerprints(), 1):
        (workdir / "model.safetensors").touch()


@pytest.mark.parametrize("changed", range(3))
def test_other_pictures_of_the_same_names_and_sizes_are_refused(tmp_path, changed):
    def begin(folder):
        begun(tmp_path / "work", RECIPE, build_catalog([str(tmp_path / folder)], [Data()]))

    for number in range(3):
        save(tmp_path / f"a/{number}.png", photo(24, 24, top=30 * number))
    begin("a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    begin("b")
    (tmp_path / f"b/{changed}.png").unlink()
    save(tmp_path / f"b/{changed}.png", photo(24, 24, left=0))
    with pytest.raises(UserError, match="other images"):
        begin("b")


def test_other_starting_weights_of_the_same_name_are_refused(tmp_path):
    start = save_network(tmp_path / "start.safetensors", tiny("ffdnet"))
    recipe = override(RECIPE, [f"start={start}"])
    begun(tmp_path / "work", recipe, demo_catalog())
    save_network(start, tiny("ffdnet"), clipped=False)
    with pytest.raises(UserError, match="other starting weights"):
        begun(tmp_path / "work", recipe, demo_catalog())


def cut_short(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            os.truncate(path, path.stat().st_size // 2)


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(original, workdir, caplog, capfd):
    for path in workdir.rglob("*.safetensors"):
        path.unlink()
    cut_short(workdir / "runs/only/checkpoints/6")
    # Damage to an older one does not matter.
    cut_short(workdir / "runs/only/checkpoints/2")
    assert again(workdir).read_bytes() == (original / "model.safetensors").read_bytes()
    assert re.search("checkpoints/6 is damaged or cut short, so the one of step 4", caplog.text)
    assert "Traceback" not in capfd.readouterr().err + caplog.text


def test_no_file_of_a_checkpoint_can_be_damaged_and_misread(workdir):
    folder = workdir / "runs/only/checkpoints"
    whole = Checkpoints(folder).read(6)
    for path in filter(os.path.isfile, folder.glob("6/**/*")):
        content = path.read_bytes()
        for damaged in (content[: len(content) // 2], b""):
            path.write_bytes(damaged)
            try:
                read = Checkpoints(folder).read(6)
            except UserError as error:
                assert "damaged" in str(error)
            else:
                np.testing.assert_equal(read.arrays, whole.arrays)
        path.write_bytes(content)


def test_checkpoints_that_are_all_damaged_are_left_alone(workdir):
    cut_short(folder := workdir / "runs/only/checkpoints")
    with pytest.raises(UserError, match="no earlier one can be read"):
        Checkpoints(folder).recover()
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("fault", [TimeoutError(), ValueError("UNAVAILABLE: 503")])
def test_a_failed_request_is_not_taken_for_damage(workdir, monkeypatch, fault):
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", Mock(side_effect=fault))
    with pytest.raises(ConnectionError, match="for now"):
        Checkpoints(workdir / "runs/only/checkpoints").recover()


def test_a_finished_run_can_be_extended_and_shows_its_speed(original, workdir, caplog):
    with caplog.at_level("INFO", "dn50_jax"):
        model = again(workdir, "extend=2").read_bytes()
    assert re.search(r"step 7 of 8, loss \S+, \S+ steps/s, \d:\d\d:\d\d left", caplog.text)
    assert journal(workdir)[:6] == journal(original)
    assert [entry["step"] for entry in journal(workdir)[6:]] == [7, 8]
    assert model != (original / "model.safetensors").read_bytes()
    np.testing.assert_equal(tensors(workdir / "runs/only/final-6.safetensors"), tensors(original))
    assert Checkpoints(workdir / "runs/only/checkpoints").steps() == [4, 6, 8]
    # The same length, asked for either way, is the same work.
    assert again(workdir, "extend=2").read_bytes() == model
    assert again(workdir, "phases.1.steps=6").read_bytes() == model


@pytest.mark.parametrize("change", ["phases.0.steps=3", "phases.1.steps=3", "steps=9"])
def test_no_other_change_of_steps_is_an_extension(workdir, change):
    with pytest.raises(UserError, match="--extend"):
        again(workdir, change)
    assert (workdir / "runs/only/final.safetensors").exists()


def test_a_run_without_checkpoints_is_not_trained_again_in_the_name_of_extending(workdir):
    shutil.rmtree(workdir / "runs/only/checkpoints")
    with pytest.raises(UserError, match="no checkpoint left"):
        again(workdir, "extend=2")


def test_only_the_runs_that_none_starts_from_are_extended():
    before, after = load_recipe("hybrid"), extended(load_recipe("hybrid", ["extend=7"]))
    assert [b.steps - a.steps for a, b in zip(before.runs, after.runs, strict=True)] == [0, 0, 7]


def average(*arguments):
    cli.main(["average", *map(str, arguments)])


@pytest.mark.parametrize(("options", "steps"), [([], [2, 4, 6]), (["--last=2"], [4, 6])])
def test_checkpoints_average_into_one_network(original, tmp_path, options, steps):
    for name in ("mean.safetensors", "mean.pth"):
        average(original, "-o", tmp_path / name, *options)
    checkpoints = Checkpoints(original / "runs/only/checkpoints")
    biases = [checkpoints.read(step).arrays["average.model.0.bias"] for step in steps]
    mean = tensors(tmp_path / "mean.safetensors")
    np.testing.assert_array_equal(biases[-1], tensors(original)["model.0.bias"])
    np.testing.assert_allclose(mean["model.0.bias"], np.mean(biases, 0), atol=1e-7)
    np.testing.assert_equal(tensors(tmp_path / "mean.pth"), mean)
    assert load_weights(tmp_path / "mean.safetensors").plan == PLAN


def test_weight_files_average_too(tmp_path):
    first = save_network(tmp_path / "a.safetensors", tiny("ffdnet"))
    second = save_network(tmp_path / "b.safetensors", randomized(tiny("ffdnet"), seed=1))
    average(first, second, "-o", tmp_path / "mean.safetensors")
    for key, value in tensors(tmp_path / "mean.safetensors").items():
        np.testing.assert_allclose(2 * value, tensors(first)[key] + tensors(second)[key], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("work --last 5", "3 of the 5 checkpoints"),
        ("work --run other", "--run: only"),
        ("work default", "different networks"),
        ("work work --last 2", "one work directory"),
        ("default", "no work directory"),
    ],
)
def test_what_cannot_be_averaged_is_refused(workdir, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(workdir.parent)
    with pytest.raises(SystemExit):
        average(*arguments.split(), "-o", "mean.pth")
    assert message in capsys.readouterr().err
    assert not os.path.exists("mean.pth")
