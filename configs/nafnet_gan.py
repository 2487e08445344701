"""Aurora, fourteenth: a larger NAFNet with SiLU, trained against a VGG11. Reported: 29.51 dB.

    python -m dn50_jax.main --config configs/nafnet_gan.py --data DATA

From the report: the kinds of network, loss, optimiser and schedule, the patch sizes, the
self-ensemble and test-time local statistics (TLC). Our choices: all network sizes, loss weights,
learning rates, batch sizes and steps, where SiLU goes, and the discriminator's head.
"""

from dn50_jax.recipe import (
    Adversary,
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

generator = Run(
    name="generator",
    model=Model("nafnet", sizes={"decoder_blocks": (4, 4, 4, 4), "silu": True, "tlc_window": 384}),
    objective=Supervised(
        ((Loss("l1"), Loss("l2"), Loss("sobel", 0.1)),),
        adversary=Adversary("vgg11", "logistic", weight=1e-3, rate_share=0.1),
    ),
    phases=(Phase(128, 32, 200_000), Phase(192, 16, 100_000), Phase(256, 8, 100_000)),
    optimizer=Optimizer(betas=(0.9, 0.9)),
    schedule=Schedule(1e-3, "cosine", floor=1e-4),
)
member = Member("generator", tilings=(Tiling(0),), self_ensemble=8)

recipe = Recipe(runs=(generator,), inference=InferencePlan((member,)))
