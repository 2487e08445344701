"""AKDT, seventeenth: a Restormer with mixtures of dilations. Reported: 28.83 dB.

    python -m dn50_jax.main --config configs/akdt.py --data DATA

From the report: the data, patch size, batch size, steps, optimiser, learning rate and inference.
Our choices: the network sizes (from its authors' paper), the final learning rate, and the terms and
weights of the hybrid loss (from the same authors' LYT-Net).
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
    Source,
    Supervised,
    Tiling,
)

HYBRID_LOSS = (
    Loss("smooth_l1"),
    Loss("vgg19", 0.06),
    Loss("ms_ssim", 0.5),
    Loss("batch_psnr", 0.0083),
    Loss("brightness", 0.25),
    Loss("histogram", 0.05),
)

akdt = Run(
    name="akdt",
    model=Model("akdt"),
    data=Data((Source("div2k"),)),
    objective=Supervised((HYBRID_LOSS,)),
    phases=(Phase(patch=600, batch=4, steps=150_000),),
    optimizer=Optimizer("adam"),
    schedule=Schedule(2e-4, "cosine", floor=1e-6 / 2e-4),
)

recipe = Recipe(runs=(akdt,), inference=InferencePlan((Member("akdt", tilings=(Tiling(0),)),)))
