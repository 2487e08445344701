"""Two runs, three phases, mined data and divided state: every boundary that a resume can cross."""

from dn50_jax.recipe import Data, Phase, Source
from tests.helpers import small_recipe, small_run

first = small_run(
    name="first", phases=(Phase(16, 8, 3), Phase(24, 8, 3)), ema=0.9, shard_state=True
)
second = small_run(name="second", start="first", data=Data((Source("all"),), hardest=0.25))
recipe = small_recipe(first, second)
