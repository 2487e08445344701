"""Pixel Purifiers, fifth: a Restormer, fine-tuned on its hardest patches. Reported: 29.83 dB.

    python -m dn50_jax.main --config configs/hard_mining.py --data DATA

From the report and the team's code: the network, the mix of data, the patch size, the loss, both
learning rates and the inference. Our choices: the batch size, the steps, the weight decay and
gradient clipping, and the threshold for a hard patch. We read its cyclic schedule as Restormer's,
whose first cycle is flat; `--config.cycles=3` gives true restarts. The team clamps each view of the
self-ensemble before averaging; we clamp once, at the end.
"""

from dataclasses import replace

from dn50_jax.recipe import (
    Data,
    InferencePlan,
    Member,
    Model,
    Optimizer,
    Phase,
    Recipe,
    Run,
    Schedule,
    Source,
    Tiling,
)

MIX = Source("div2k", 12), Source("lsdir", 88)

general = Run(
    name="general",
    model=Model("restormer"),
    data=Data(MIX),
    phases=(Phase(patch=256, batch=16, steps=300_000),),
    optimizer=Optimizer(weight_decay=1e-4, clip_norm=0.01),
    schedule=Schedule(1e-4, "cosine", hold=92 / 300, floor=0.01),
)
hard = replace(
    general,
    name="hard",
    start="general",
    data=Data(MIX, hardest=0.25),
    phases=(Phase(patch=256, batch=16, steps=50_000),),
    schedule=Schedule(1e-6, "constant"),
)
member = Member("hard", tilings=(Tiling(256, 50, "uniform", fallbacks=(256,)),), self_ensemble=8)

recipe = Recipe(runs=(general, hard), inference=InferencePlan((member,)))
