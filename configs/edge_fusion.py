"""BuptMM, third: a Restormer and a HAT, fused along their Canny edges. Reported: 29.89 dB.

    python -m dn50_jax.main --config configs/edge_fusion.py --data DATA

From the report: the networks, the data, the patch sizes, Restormer's steps and its test-time local
statistics (TLC), and the fusion. Our choices: the network sizes, batch sizes, losses, optimisers
and schedules, TLC's region size, Canny's thresholds and the tiles.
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

restormer = Run(
    name="restormer",
    model=Model("restormer", sizes={"tlc_window": 576}),
    phases=(
        Phase(128, 64, 92_000),
        Phase(192, 32, 64_000),
        Phase(256, 16, 64_000),
        Phase(320, 8, 36_000),
        Phase(384, 8, 36_000),
    ),
    optimizer=Optimizer(weight_decay=1e-4, clip_norm=0.01),
    schedule=Schedule(3e-4, "cosine", hold=92 / 292, floor=1e-6 / 3e-4),
)
hat = Run(
    name="hat",
    model=Model("hat"),
    objective=Supervised(((Loss("l2"),),)),
    phases=(Phase(64, 128, 100_000), Phase(128, 8, 50_000), Phase(224, 8, 50_000)),
    optimizer=Optimizer("adam", betas=(0.9, 0.99)),
    schedule=Schedule(4e-4, "cosine", floor=1e-7 / 4e-4),
)
members = (
    Member("restormer", tilings=(Tiling(0),)),
    Member("hat", tilings=(Tiling(448, 32, "uniform"),)),
)

recipe = Recipe(runs=(restormer, hat), inference=InferencePlan(members, fusion="edges"))
