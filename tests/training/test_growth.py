"""Starting from a smaller network, and from the weights called `default`."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

from dn50_jax import UserError
from dn50_jax.data.sources import demo_catalog
from dn50_jax.recipe import Model, Phase, Pretrained
from dn50_jax.training import growth
from dn50_jax.training.starting import with_best_starts
from dn50_jax.training.trainer import dry_run, train
from dn50_jax.training.workdir import CONFIG_NAME
from dn50_jax.weights.loading import load_weights
from tests.helpers import photo, save_network, small_recipe, small_run, tiny

SMALL = tiny("swift")
WIDER, DEEPER = {"widths": (24, 40)}, {"encoder_blocks": (2, 1)}


def two_scales(*widths):
    return Model("swift", sizes=SMALL.config.presets["tiny"] | {"widths": widths})


def output(network):
    return jax.jit(lambda network, x: network(x))(network, photo(8, 8)[None] / np.float32(255))


def test_a_wider_network_starts_with_the_same_output():
    wider = growth.grown(SMALL, replace(SMALL.config, **WIDER), seed=0)
    np.testing.assert_allclose(output(wider), output(SMALL), atol=1e-6)
    # The new channels are alive, or they could never learn.
    assert np.asarray(wider.head.weight[...])[..., 16:].any((0, 1, 2)).all()


def test_a_deeper_network_starts_near_the_same_output():
    deeper = growth.grown(SMALL, replace(SMALL.config, **DEEPER), seed=0)
    change = np.abs(output(SMALL) - photo(8, 8) / 255).mean()
    assert 0 < np.abs(output(deeper) - output(SMALL)).mean() < 0.05 * change


@pytest.mark.parametrize(
    ("model", "grow", "complaint"),
    [
        (two_scales(24, 40), False, "cannot start from"),
        (two_scales(8, 40), True, "cannot grow from"),
        (Model("ffdnet", "tiny"), True, "cannot grow from"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(model, grow, complaint, tmp_path):
    save_network(path := tmp_path / "small.safetensors", SMALL)
    with pytest.raises(UserError, match=complaint):
        dry_run(small_recipe(small_run(model=model, start=str(path), grow=grow)), None)


@pytest.mark.parametrize(
    ("changes", "meant"),
    [
        ({"model": None}, "medium"),
        ({"model": Model("swift", "medium")}, "medium"),
        ({"model": Model("swift")}, "fast"),
        ({"model": Model("swift", sizes={"fixed_sigma": 15})}, "fast"),
    ],
)
def test_default_means_the_bundled_network_that_fits(changes, meant):
    direct = small_recipe(small_run(start="default", **changes))
    assert with_best_starts(direct, None, None).runs[0].start == meant
    given = (Pretrained("given", Model("swift"), "default"),)
    indirect = small_recipe(small_run(start="given", **changes), pretrained=given)
    assert with_best_starts(indirect, None, None).weights_of("given") == meant


def test_a_run_may_be_called_default():
    recipe = small_recipe(small_run(name="default"), small_run(name="next", start="default"))
    assert with_best_starts(recipe, None, None) == recipe


@pytest.mark.slow
def test_a_run_that_began_from_an_older_default_keeps_its_network(tmp_path):
    def recipe(start, **changes):
        run = small_run(model=None, start=start, phases=(Phase(16, 1, 2),))
        return small_recipe(run, **changes)

    train(recipe("fast"), demo_catalog(), tmp_path)
    stored = json.loads((tmp_path / CONFIG_NAME).read_bytes())
    stored["recipe"]["runs"][0]["start"] = "default"
    (tmp_path / CONFIG_NAME).write_text(json.dumps(stored))
    exported = train(recipe("default", extend=1), demo_catalog(), tmp_path)
    assert (tmp_path / "runs" / "only" / "checkpoints" / "3").exists()
    assert load_weights(exported).only("").network.config.widths == (48, 96, 128)
