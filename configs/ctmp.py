"""mpu_ai, fifteenth: CTMP, a PromptIR with two more kinds of attention. Reported: 29.30 dB.

    python -m dn50_jax.main --config configs/ctmp.py --data DATA

From the report: the data, flips, patch size, batch size, loss, optimiser and learning rate. Our
choices: the order of the layers in a block, training at σ = 50 only, PromptIR's schedule and
epochs, and the inference.
"""

from dn50_jax.recipe import (
    Augment,
    Data,
    InferencePlan,
    Member,
    Model,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Source,
    Tiling,
)

ctmp = Run(
    name="ctmp",
    model=Model("ctmp"),
    data=Data((Source("div2k"),), Augment(rotations=False)),
    phases=(Phase(patch=128, batch=2, epochs=150),),
    optimizer=Optimizer("adam"),
    schedule=Schedule(2e-4, "cosine", warmup=0.1),
)

recipe = Recipe(runs=(ctmp,), inference=InferencePlan((Member("ctmp", tilings=(Tiling(0),)),)))
