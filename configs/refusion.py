"""Whitehairbin, nineteenth: Refusion, sampled by its ODE in 414 passes. Reported: 26.83 dB.

    python -m dn50_jax.main --config configs/refusion.py --data DATA

From the report and Refusion's code: the network, the SDE, the data, patch size, batch size, steps,
optimiser and learning rate. Our choices: the cosine schedule (the report gives two), bfloat16 for
its mixed precision, and Refusion's own objective. The SDE's noise is unclipped, so files get the
clipping correction, which the team did not use.

`--config.match=noise` gives our reading of the report's objective. The team also tried another
sampler, `--config.sizes="{'sampler': 'sde'}"`, and a U-Net, `--config.sizes="{'unet': {}}"`.
"""

from dn50_jax.recipe import (
    SDE,
    Augment,
    Data,
    InferencePlan,
    Member,
    Model,
    Noise,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Tiling,
)

refusion = Run(
    name="refusion",
    model=Model("refusion"),
    data=Data(augment=Augment(rotations=False)),
    noise=Noise(clipped=False),
    objective=SDE(),
    phases=(Phase(patch=128, batch=16, steps=800_000),),
    optimizer=Optimizer("lion", betas=(0.95, 0.98)),
    schedule=Schedule(2e-4, "cosine", floor=1e-6 / 2e-4),
)
member = Member("refusion", tilings=(Tiling(0),))

recipe = Recipe(runs=(refusion,), inference=InferencePlan((member,)))
