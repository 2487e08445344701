"""PSU team, twelfth: OptiMalDiff, with five losses at once. Reported: 29.55 dB.

    python -m dn50_jax.main --config configs/optimaldiff.py --data DATA

From the report: the five terms, the data and the batch. The network, the discriminator and the
inference are those of the team's entry to a sibling challenge. Ours: the terms' weights, the
diffusion module's target, the patch, the optimiser and schedule, and the reading that 35,500 is the
number of all steps.
"""

from dn50_jax.recipe import (
    Adversary,
    Data,
    InferencePlan,
    Loss,
    Member,
    Model,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Source,
    Supervised,
    Tiling,
)

optimaldiff = Run(
    name="optimaldiff",
    model=Model("optimaldiff"),
    data=Data((Source("div2k"),)),
    objective=Supervised(
        ((Loss("l1"), Loss("ms_ssim", 0.2), Loss("sinkhorn", 0.1)),),
        adversary=Adversary("patchgan", "least_squares", weight=1e-3),
        diffusion=0.1,
    ),
    phases=(Phase(patch=256, batch=8, steps=35_500),),
    optimizer=Optimizer("adam"),
    schedule=Schedule(1e-4, "cosine", floor=0.01),
)
member = Member("optimaldiff", tilings=(Tiling(0),))

recipe = Recipe(runs=(optimaldiff,), inference=InferencePlan((member,)))
