"""SNUCV, second: three frozen denoisers feed a fourth network. Reported: 29.95 dB.

    python -m dn50_jax.main --config configs/deep_ensemble.py --data DATA

From the report: the networks, patch sizes, batch sizes, losses, optimiser, learning rate, steps and
tiles. Our choices: the network sizes, how the features are joined, the phases' lengths, the
schedule, weight decay and gradient clipping (all as for Restormer), the form of the high-frequency
loss, and the losses' weights.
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

STEPS, BATCHES = (92_000, 64_000, 48_000, 36_000, 36_000, 24_000), (8, 5, 4, 2, 1, 1)
TILES = (256, 48), (384, 64), (512, 96)


def run(name, architecture, phases, **changes):
    return Run(
        name=name,
        model=Model(architecture),
        phases=tuple(phases),
        optimizer=Optimizer(weight_decay=1e-4, clip_norm=0.01),
        schedule=Schedule(3e-4, "cosine", hold=92 / 300, floor=1e-6 / 3e-4),
        **changes,
    )


GROWING = tuple(map(Phase, (128, 160, 192, 256, 320, 384), BATCHES, STEPS, strict=True))
members = (
    run("mamba", "mambairv2", (Phase(128, 2, 150_000), Phase(160, 1, 150_000))),
    run("xformer", "xformer", GROWING),
    run("restormer", "restormer", GROWING),
)
ensemble = run(
    "ensemble",
    "deep_ensemble",
    map(Phase, (160, 192, 256, 320, 384, 448), BATCHES, STEPS, strict=True),
    parts={member.name: member.name for member in members},
    trainable=("fuser.*",),
    objective=Supervised(((Loss("l1"), Loss("l2"), Loss("high_frequency")),)),
)
tilings = tuple(Tiling(size, overlap, "uniform", fallbacks=(size,)) for size, overlap in TILES)
plan = InferencePlan((Member("ensemble", tilings=tilings, self_ensemble=8),))

recipe = Recipe(runs=(*members, ensemble), inference=plan)
