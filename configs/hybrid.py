"""SRC-B, first place: a Restormer and a NAFNet with a learned fusion. Reported: 31.20 dB.

    python -m dn50_jax.main --config configs/hybrid.py --data DATA --workdir runs/hybrid

The team trained for about 720 hours on one A100, mostly on two million private images, so public
data should not be expected to reach its score. `--data private=FOLDER` stands in for those images.

From the report: the three stages, their data and learning rates, the three losses, the patch sizes
and the selection of the third stage's images. Our choices: the network sizes, the steps and batch
sizes, the optimiser, the cosine schedules, how often the losses alternate, the number of clusters
in the selection, the EMA and the inference.
"""

from dn50_jax.recipe import (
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
    Selection,
    Source,
    Supervised,
    Tiling,
)

# The wavelet loss ignores colour, so L1 stays beside it.
LOSSES = (Loss("l1"),), (Loss("l2"),), (Loss("wavelet"), Loss("l1"))
PATCHES_AND_BATCHES = (256, 8), (448, 2), (768, 1)
STEPS_PER_TURN = 10_000


def stage(name, steps, rate, sources, **changes):
    return Run(
        name=name,
        model=Model("hybrid"),
        data=Data(sources),
        phases=tuple(Phase(patch, batch, steps // 3) for patch, batch in PATCHES_AND_BATCHES),
        objective=Supervised(LOSSES, turns=steps // STEPS_PER_TURN),
        optimizer=Optimizer("adamw", weight_decay=1e-4, clip_norm=0.01),
        schedule=Schedule(rate, "cosine", floor=0.01),
        ema=0.999,
        **changes,
    )


PUBLIC = Source("div2k"), Source("lsdir")
BEST = Selection(count=1000)
MIXED = (
    Source("private", 1000, selection=BEST),
    Source("lsdir", 1000, selection=BEST),
    Source("div2k", 800),
)

recipe = Recipe(
    runs=(
        stage("pretrain", 300_000, 1e-4, (Source("private"),)),
        stage("detail", 200_000, 1e-5, PUBLIC, start="pretrain", trainable=("detail.*", "gamma")),
        stage("finetune", 100_000, 1e-6, MIXED, start="detail"),
    ),
    inference=InferencePlan((Member("finetune", tilings=(Tiling(overlap=128),), self_ensemble=8),)),
)
