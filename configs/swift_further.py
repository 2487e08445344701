"""Trains the default network for white noise further, with more grey pictures.

    python -m dn50_jax.main --config configs/swift_further.py --data PHOTOS --workdir runs/further

It starts from the bundled `medium`. To make those weights again, start from the result of
`swift_medium` instead, with `--config.weights=runs/medium`.
"""

from dataclasses import replace

from dn50_jax.recipe import InferencePlan, Member, Model, Phase, Pretrained, Recipe, Schedule
from dn50_jax.training.overrides import load_recipe

(grow,) = load_recipe("swift_medium").runs

start = Pretrained("start", Model("swift", "medium"), "medium")

further = replace(
    grow,
    name="further",
    start="start",
    grow=False,
    noise=replace(grow.noise, grey=0.25),
    schedule=Schedule(5e-4, "linear", warmup=0.01),
    phases=(Phase(96, 16, 9000),),
)

recipe = Recipe((further,), InferencePlan((Member("further"),)), (start,), validate_every=1000)
