import pytest

import dn50_jax
from dn50_jax.main import DEMO_NOTICE, main
from dn50_jax.photos import PHOTOS
from tests.helpers import photo


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_bare_command_trains_the_hybrid_and_says_that_it_is_a_demo(capsys):
    main(["--config", "configs/hybrid.py", "--config.steps=4", "--config.patch=16"])
    out, err = capsys.readouterr()
    first, *_, last = err.splitlines()
    assert first == f"{DEMO_NOTICE} Left out, to need no download: the selection of images."
    assert last == DEMO_NOTICE
    assert out == "runs/hybrid-demo/model.safetensors\n"
    assert dn50_jax.load(out.strip(), self_ensemble=False)(photo(16, 16)).shape == (16, 16, 3)


def test_a_dry_run_prints_the_plan_and_writes_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("DN50_DATA", str(PHOTOS))
    main(["--config", "swift", "--dry-run"])
    out = capsys.readouterr().out
    assert "1,208,384 parameters" in out
    assert "16 × 64² (16 per device on 1)" in out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config nothing.py", "no recipe nothing.py"),
        ("--config hybrid --wordir x", "--wordir"),
        ("--config hybrid --data nowhere", "nowhere does not exist"),
        ("--config hybrid --data=", "--data"),
        ("--config hybrid --config.pach=3", "try patch"),
        ("--config hybrid --config.runs.7.ema=0", "no field"),
        ("--config hybrid --config.patch", "needs a value"),
        ("--config hybrid --config.batch=0", "batch"),
        ("--config hybrid --config.rate=fast", "rate"),
        ("--config hybrid --config.optimizer.name=sgd", "'lion' or 'muon'"),
        ("--config hybrid --config.finetune.phases.2.patch=100", "finetune: a patch of 100"),
        ("--config hybrid --config.finetune.phases.2.patch=768", "fits a patch of 768"),
        ("--config hybrid --config.detail.trainable=['nafnet.*']", "no parameter matches"),
        ("--config hybrid --config.detail.architecture=nafnet", "cannot start from"),
        ("--config hybrid --config.pretrain.start=gone.pth", "gone.pth is no file"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(capsys, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match="1"):
        main(arguments.split())
    (line,) = (line for line in capsys.readouterr().err.splitlines() if DEMO_NOTICE not in line)
    assert message in line
    assert not list(tmp_path.iterdir())
