"""JNU620, twelfth: a NAFNet with local pooling, blended with an RCAN. Reported: 29.55 dB.

    python -m dn50_jax.main --config configs/nafnet_rcan.py --data DATA

Our choices: NAFNet's weight decay and gradient clipping, and RCAN's constant learning rate. The
team rounds each network's result to 8 bits before blending; we round once, at the end.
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

DIV2K = Data((Source("div2k"),))
L2 = Supervised(((Loss("l2"),),))
WHOLE = (Tiling(0),)

nafnet = Run(
    name="nafnet",
    model=Model("nafnet", sizes={"tlc_window": 576}),
    data=DIV2K,
    objective=L2,
    phases=(Phase(patch=384, batch=4, steps=400_000),),
    optimizer=Optimizer(betas=(0.9, 0.9), clip_norm=0.01),
    schedule=Schedule(1e-3, "cosine", floor=1e-4),
)
rcan = Run(
    name="rcan",
    model=Model("rcan"),
    data=DIV2K,
    objective=L2,
    phases=(Phase(patch=200, batch=3, steps=100_000),),
    optimizer=Optimizer(betas=(0.9, 0.99)),
    schedule=Schedule(1e-4, "constant"),
)
members = (
    Member("nafnet", 0.95, WHOLE, self_ensemble=8),
    Member("rcan", 0.05, WHOLE, self_ensemble=8),
)

recipe = Recipe(runs=(nafnet, rcan), inference=InferencePlan(members))
