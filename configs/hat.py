"""HMiDenoise, fourth: a HAT, trained on L2 and then fine-tuned with SSIM. Reported: 29.84 dB.

    python -m dn50_jax.main --config configs/hat.py --data DATA

From the report: the losses, learning rates, patch sizes, batch sizes and each stage's steps. Our
choices: the network's sizes and output head, how the first stage is split into phases, the betas,
the final learning rate, the weight of SSIM, and the inference. We read the report as describing
three rounds of fine-tuning.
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

HAT, ADAM = Model("hat"), Optimizer(betas=(0.9, 0.99))
LAST_RATE = 1e-7

pretrain = Run(
    name="pretrain",
    model=HAT,
    objective=Supervised(((Loss("l2"),),)),
    phases=(Phase(64, 128, 100_000), Phase(128, 8, 50_000), Phase(224, 8, 50_000)),
    optimizer=ADAM,
    schedule=Schedule(4e-4, "cosine", floor=LAST_RATE / 4e-4),
)


def finetune(name, start):
    return Run(
        name=name,
        model=HAT,
        start=start,
        objective=Supervised(((Loss("l2"), Loss("ssim", 0.01)),)),
        phases=(Phase(224, 8, 200_000),),
        optimizer=ADAM,
        schedule=Schedule(5e-5, "cosine", floor=LAST_RATE / 5e-5),
    )


rounds = finetune("first", "pretrain"), finetune("second", "first"), finetune("third", "second")
member = Member("third", tilings=(Tiling(224, 32, "uniform"),), self_ensemble=8)

recipe = Recipe(runs=(pretrain, *rounds), inference=InferencePlan((member,)))
