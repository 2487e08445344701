"""The first training of the default network for white noise: the fast one, made wider and deeper.

    python -m dn50_jax.main --config configs/swift_medium.py --data PHOTOS --workdir runs/medium

`swift_further` goes on from there. docs/model-card.md gives the photographs, compute and scores.
"""

from dn50_jax.recipe import (
    Augment,
    Data,
    InferencePlan,
    Loss,
    Member,
    Model,
    Noise,
    Optimizer,
    Phase,
    Pretrained,
    Recipe,
    Run,
    Schedule,
    Source,
    Supervised,
)

SHARES = {"nips17": 46, "cid22": 28, "clic2025": 17, "wallpapers": 5, "gb82": 4}

small = Pretrained("small", Model("swift"), "fast")

grow = Run(
    name="grow",
    model=Model("swift", "medium"),
    start="small",
    grow=True,
    data=Data(
        tuple(Source(name, share) for name, share in SHARES.items()),
        Augment(shrink=0.3, recolor=0.15, repeat=0.04),
    ),
    noise=Noise(sigma=50, varied=0.75, sigma_range=(0, 75), grey=0.125),
    # Light noise leaves errors of about 3e-4, so a larger epsilon would neglect it.
    objective=Supervised(((Loss("psnr", epsilon=1e-4),),)),
    optimizer=Optimizer("muon", betas=(0.95, 0.999), weight_decay=0.05),
    schedule=Schedule(1.2e-3, "linear", warmup=0.005, hold=0.05),
    # Larger patches at the end show the network pixels that are far from any border.
    phases=(Phase(64, 32, 8000), Phase(96, 16, 4000)),
    # On a CPU, microbatches of this size stay in cache, which saves a fifth of the time.
    accumulation=4,
)

recipe = Recipe((grow,), InferencePlan((Member("grow"),)), (small,), validate_every=1000)
