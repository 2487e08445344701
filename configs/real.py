"""The bundled network for real noise: Swift, fine-tuned blind on a simulated camera.

    python -m dn50_jax.main --config configs/real.py --data PHOTOS --workdir runs/real

docs/model-card.md gives its photographs, compute and scores.
"""

import dataclasses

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

SHARES = {"nips17": 40, "cid22": 30, "clic2025": 20, "wallpapers": 5, "gb82": 5}

white = Pretrained("white", Model("swift"), "fast")

learn = Run(
    name="learn",
    # With σ held still, the network has to find the noise's strength itself.
    model=Model("swift", sizes={"fixed_sigma": 15}),
    start="white",
    data=Data(
        tuple(Source(name, share) for name, share in SHARES.items()),
        # Reducing a photograph also removes its own noise.
        Augment(shrink=0.45, recolor=0.2, repeat=0.03),
    ),
    noise=Noise(camera=1),
    # With a lower floor, clean patches count for so much that sharp pictures keep their noise.
    objective=Supervised(((Loss("psnr", epsilon=1.2e-4),),)),
    optimizer=Optimizer("muon", betas=(0.95, 0.999), weight_decay=0.05),
    schedule=Schedule(9e-4, "constant", warmup=0.01),
    phases=(Phase(64, 16, 4500),),
    ema=0.995,
)

settle = dataclasses.replace(
    learn,
    name="settle",
    start="learn",
    schedule=Schedule(8e-4, "linear", warmup=0.01, hold=0.1),
    # Larger patches at the end show the network whole blotches of colour.
    phases=(Phase(64, 16, 5500), Phase(96, 12, 1700)),
)

recipe = Recipe((learn, settle), InferencePlan((Member("settle"),)), (white,), validate_every=500)
