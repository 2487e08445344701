"""The shipped recipes. `benchmarks/recipes.py` trains each at demo scale."""

from pathlib import Path

import pytest

from dn50_jax.data.sources import Catalog, ImageFile
from dn50_jax.recipe import Data, Source
from dn50_jax.training.overrides import RECIPE_FOLDERS, load_recipe
from dn50_jax.training.scaling import at_demo_scale
from dn50_jax.training.trainer import dry_run

NAMES = sorted(path.stem for folder in RECIPE_FOLDERS for path in folder.glob("*.py"))
# A dry run reads no pixels.
CATALOG = Catalog(
    {}, [ImageFile(Path(f"{n}.png"), f"{n}.png", 1356, 2040) for n in range(2000)], []
)


@pytest.mark.parametrize("name", NAMES)
def test_every_phase_can_run(name):
    recipe = load_recipe(name)
    # Their demo scale has stand-ins for the weights that they would download.
    recipe = at_demo_scale(recipe) if recipe.pretrained else recipe
    plan = dry_run(recipe, CATALOG)
    assert sum(" steps of " in line for line in plan) == sum(len(run.phases) for run in recipe.runs)


def test_epochs_become_steps():
    plan = dry_run(load_recipe("pureformer", ["preset=tiny"]), CATALOG)
    assert plan[1].startswith(f"  {150 * 2000 // 4:,} steps of 4 × 128²")


def test_a_source_can_be_limited():
    assert len(CATALOG.pools(Data((Source("lsdir", limit=1000),)))[0].images) == 1000
