"""xd_denoise, eleventh: SCUNet, blended with three chained U-Nets. Reported: 29.58 dB.

    python -m dn50_jax.main --config configs/scunet_ensemble.py --data DATA

From the report: all of the training, the two blending weights and the self-ensemble. Our choices:
the networks' sizes, which network gets which weight, and that the chain reads the noisy image. To
give it SCUNet's output instead, add:

    --config.chain.sizes="{'front': {}}" --config.chain.parts="{'front': 'scunet'}"
    --config.chain.trainable="['unets.*']"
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
        data=Data(augment=Augment(flips=False, rotations=False)),
        objective=Supervised(((Loss("l2"),),)),
        phases=(Phase(patch=256, batch=32, epochs=100),),
        optimizer=Optimizer("adam"),
        schedule=Schedule(1e-4, "constant", drops=(0.9,)),
    )


WHOLE = (Tiling(0),)
members = (
    Member("scunet", 0.6, WHOLE, self_ensemble=8),
    Member("chain", 0.4, WHOLE, self_ensemble=8),
)

recipe = Recipe((run("scunet", "scunet"), run("chain", "unet_chain")), InferencePlan(members))
