"""cipher_vision, eighth: Pureformer. Reported: 29.64 dB.

    python -m dn50_jax.main --config configs/pureformer.py --data DATA

Our choices: the fraction of batches with mixup, and the distribution of its weight. The team
changes the learning rate once an epoch, truncates to 8 bits and leaves its last tiles small. We
change the learning rate every step, round, and align the last tiles with the image's edge.
"""

from dn50_jax.recipe import (
    InferencePlan,
    Member,
    Model,
    Noise,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Tiling,
)

pureformer = Run(
    name="pureformer",
    model=Model("pureformer"),
    noise=Noise(mixup=0.5),
    phases=(Phase(patch=128, batch=4, epochs=150),),
    optimizer=Optimizer(weight_decay=0.01),
    schedule=Schedule(2e-4, "cosine", warmup=0.1),
)
member = Member("pureformer", tilings=(Tiling(512, 0, "uniform"),), self_ensemble=4)

recipe = Recipe(runs=(pureformer,), inference=InferencePlan((member,)))
