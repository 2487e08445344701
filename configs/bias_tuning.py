"""Alwaysu, sixth: the official Restormer, training only newly added biases. Reported: 29.80 dB.

    python -m dn50_jax.main --config configs/bias_tuning.py --data DATA

The starting weights are under their authors' non-commercial licence. Our choices: biases that start
at zero, the betas, no weight decay, and which thousand LSDIR images to use. The team's ramp for
blending tiles starts at exactly zero, and ours half a step above it.
"""

from dn50_jax.recipe import (
    Data,
    InferencePlan,
    Loss,
    Member,
    Model,
    Phase,
    Pretrained,
    Recipe,
    Run,
    Schedule,
    Source,
    Supervised,
    Tiling,
)

official = Pretrained("official", Model("restormer"), "restormer-50")

biases = Run(
    name="biases",
    model=Model("restormer", sizes={"conv_bias": True}),
    start="official",
    trainable=("*.bias",),
    # No clipping correction: the biases are meant to learn the clipping.
    correct_clipping=False,
    data=Data((Source("div2k"), Source("lsdir", limit=1000))),
    objective=Supervised(((Loss("psnr"),),)),
    phases=(Phase(patch=256, batch=2, steps=200_000),),
    schedule=Schedule(3e-4, "cosine", floor=1e-6 / 3e-4),
)
member = Member("biases", tilings=(Tiling(256, 16, "linear"),), self_ensemble=8)

recipe = Recipe(runs=(biases,), inference=InferencePlan((member,)), pretrained=(official,))
