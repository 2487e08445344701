"""PSU team, twelfth: OptiMalDiff, with five losses at once. Reported: 29.55 dB.

    python -m dn50_jax.main --config configs/optimaldiff.py --data DATA

From the report: the five loss terms, the data and the batch size. The network, the discriminator
and the inference are from the team's entry to a related challenge. Our choices: the terms' weights,
the diffusion module's target, the patch size, the optimiser and the schedule. We read the report's
35,500 as the total number of steps.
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
