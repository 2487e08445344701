"""Tcler Denoising, seventh: the mean of a PromptIR and a MambaIRv2. Reported: 29.78 dB.

    python -m dn50_jax.main --config configs/promptir_mamba.py --data DATA

From the report and the team's code: the networks, the losses and their weights, the learning rate,
the range of patch sizes and the inference. Our choices: the losses' formulas, the steps, the batch
size, the betas, the schedule, and how and how often patches are sharpened. We average the two
results directly, before rounding, whereas the team's script averages them in linear light.
"""

from dn50_jax.recipe import (
    Augment,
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
    Supervised,
    Tiling,
)


def run(name, architecture):
    return Run(
        name=name,
        model=Model(architecture),
        data=Data(augment=Augment(sharpen=0.1)),
        objective=Supervised(((Loss("charbonnier", 0.8), Loss("gradient_weighted", 0.2)),)),
        phases=tuple(Phase(patch, 8, 75_000) for patch in (64, 80, 96, 112)),
        optimizer=Optimizer("adam", betas=(0.9, 0.99)),
        schedule=Schedule(1e-4, "cosine", hold=92 / 300, floor=0.01),
    )


LARGE, SMALL = Tiling(320, 32, "uniform"), Tiling(192, 32, "uniform")
members = (
    Member("promptir", tilings=(SMALL,), self_ensemble=8),
    Member("mamba", tilings=(LARGE, SMALL), self_ensemble=8),
)

recipe = Recipe(
    runs=(run("promptir", "promptir_dn50"), run("mamba", "mambairv2")),
    inference=InferencePlan(members),
)
