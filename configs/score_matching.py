"""Sky-D, ninth: score matching, then supervised training, in four stages. Reported: 29.61 dB.

    python -m dn50_jax.main --config configs/score_matching.py --data DATA

From the report and the team's code: the network, both objectives, each stage's patch size, batch
size, learning rate and epochs, and the inference. Our choices: splitting each stage evenly, halving
the learning rate for its supervised half, the betas, weight decay, gradient clipping and patience.
The network is given the true σ, as the report allows, and not the team's wavelet estimate, which is
too low for clipped noise.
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
    ScoreMatching,
    Supervised,
    Tiling,
)

STAGES = (
    (Phase(256, 48, epochs=10), 1e-3),
    (Phase(384, 24, epochs=10), 3e-4),
    (Phase(512, 12, epochs=10), 1e-4),
    (Phase(512, 4, epochs=10, other_patches=(768, 896)), 5e-5),
)
HALVES = ("unsupervised", ScoreMatching(), 1.0), ("supervised", Supervised(((Loss("l2"),),)), 0.5)

runs = []
for stage, (phase, rate) in enumerate(STAGES, 1):
    for half, objective, share in HALVES:
        run = Run(
            name=f"{half}{stage}",
            model=Model("time_unet"),
            start=runs[-1].name if runs else None,
            objective=objective,
            phases=(phase,),
            optimizer=Optimizer(weight_decay=1e-4, clip_norm=1),
            schedule=Schedule(rate * share, "cosine"),
            patience=0.3,
        )
        runs.append(run)

tiling = Tiling(896, blend="uniform", fallbacks=(768, 512), stride=384)
member = Member(runs[-1].name, tilings=(tiling,), self_ensemble=8)

recipe = Recipe(runs=tuple(runs), inference=InferencePlan((member,)))
