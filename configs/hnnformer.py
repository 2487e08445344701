"""KLETech-CEVI, tenth: HNNFormer. Reported: 29.60 dB.

    python -m dn50_jax.main --config configs/hnnformer.py --data DATA

The report gives an outline of the network, and the three losses with their weights. Everything else
is our choice.
"""

from dn50_jax.recipe import (
    InferencePlan,
    Loss,
    Member,
    Model,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Supervised,
    Tiling,
)

hnnformer = Run(
    name="hnnformer",
    model=Model("hnnformer"),
    objective=Supervised(((Loss("l1", 0.5), Loss("vgg16", 0.7), Loss("ms_ssim", 0.5)),)),
    phases=(Phase(patch=256, batch=8, steps=300_000),),
    optimizer=Optimizer("adam"),
    schedule=Schedule(2e-4, "cosine", floor=1e-6 / 2e-4),
)
member = Member("hnnformer", tilings=(Tiling(512, 32),))

recipe = Recipe(runs=(hnnformer,), inference=InferencePlan((member,)))
