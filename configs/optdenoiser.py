"""OptDenoiser, sixteenth: two Retinexformers, joined by attention. Reported: 28.95 dB.

    python -m dn50_jax.main --config configs/optdenoiser.py --data DATA

From the report and the team's code: the network, the downscaled crops, the batch size, the
optimiser, the learning rate and the inference. Our choices: the steps, bicubic downscaling before
the noise is added, and the loss. That loss is from a team member's other project, with a perceptual
term added.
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

optdenoiser = Run(
    name="optdenoiser",
    model=Model("optdenoiser"),
    data=Data(augment=Augment(reduction=4)),
    objective=Supervised(
        ((Loss("l1", 0.2), Loss("luma_chroma", 0.2), Loss("vgg19", 0.2 * 0.06)),), every_stage=True
    ),
    phases=(Phase(patch=128, batch=4, steps=500_000),),
    optimizer=Optimizer("adam", betas=(0.9, 0.99)),
    schedule=Schedule(1e-4, "constant"),
)
member = Member("optdenoiser", tilings=(Tiling(0),))

recipe = Recipe(runs=(optdenoiser,), inference=InferencePlan((member,)))
