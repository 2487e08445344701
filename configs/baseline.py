"""The organisers' baseline, SGN. It has no score in the challenge's table.

    python -m dn50_jax.main --config configs/baseline.py --data DATA

The network, and running it once on the whole image, are the organisers'. They published no training
settings, so all of those are our choices.
"""

from dn50_jax.recipe import InferencePlan, Member, Model, Phase, Recipe, Run, Schedule, Tiling

sgn = Run(
    name="sgn",
    model=Model("sgn"),
    phases=(Phase(patch=128, batch=16, steps=1_000_000),),
    schedule=Schedule(1e-4, "constant", drops=(0.5,)),
)

recipe = Recipe(runs=(sgn,), inference=InferencePlan((Member("sgn", tilings=(Tiling(0),)),)))
