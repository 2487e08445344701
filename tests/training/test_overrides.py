import pytest

from dn50_jax import UserError
from dn50_jax.recipe import Phase, Schedule
from dn50_jax.training.overrides import load_recipe
from dn50_jax.training.scaling import at_demo_scale, for_devices
from tests.helpers import small_run


def patches(*overrides):
    return [[phase.patch for phase in run.phases] for run in load_recipe("hybrid", overrides).runs]


def test_the_hybrid_is_the_winners_recipe():
    runs = load_recipe("configs/hybrid.py").runs
    assert patches() == [[256, 448, 768]] * 3
    assert [run.schedule.rate for run in runs] == [1e-4, 1e-5, 1e-6]
    assert [run.trainable for run in runs] == [("*",), ("detail.*", "gamma"), ("*",)]
    assert [terms[0].kind for terms in runs[0].objective.losses] == ["l1", "l2", "wavelet"]


def test_a_field_is_set_everywhere_or_where_its_path_says():
    assert patches("patch=64") == [[64] * 3] * 3
    assert patches("phases[2].patch=64") == [[256, 448, 64]] * 3
    assert patches("detail.patch=64") == [[256, 448, 768], [64] * 3, [256, 448, 768]]
    assert patches("runs.0.phases.1.patch=64") == [[256, 64, 768], *[[256, 448, 768]] * 2]


def test_values_are_literals_or_words():
    overrides = ["optimizer.name=muon", "remat=false", "betas=(0.5, 0.6)", "clip_norm=None"]
    run = load_recipe("hybrid", overrides).runs[1]
    optimizer = run.optimizer
    assert (optimizer.name, run.remat, optimizer.betas, optimizer.clip_norm) == (
        "muon",
        False,
        (0.5, 0.6),
        None,
    )


def test_demo_scale_keeps_the_stages_and_their_proportions():
    full = load_recipe("hybrid")
    for big, small in zip(full.runs, at_demo_scale(full).runs, strict=True):
        assert (small.objective, small.trainable, small.start) == (
            big.objective,
            big.trainable,
            big.start,
        )
        assert (small.model.preset, len(small.phases)) == ("tiny", 3)


def test_small_batches_grow_to_the_devices():
    run = small_run(phases=(Phase(16, 2, 800), Phase(16, 8, 1)), schedule=Schedule(1.0))
    assert for_devices(run, 2) == run
    fitted = for_devices(run, 8)
    assert fitted.phases == (Phase(16, 8, 200), Phase(16, 8, 1))
    assert fitted.schedule.rate == pytest.approx(2, abs=0.01)


def test_a_recipe_file_must_define_a_recipe(tmp_path):
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "typo.py").write_text("from dn50_jax.recipe import Phase\nPhase(pach=3)")
    for name, message in (("empty.py", "must define"), ("typo.py", "pach")):
        with pytest.raises(UserError, match=message):
            load_recipe(str(tmp_path / name))
