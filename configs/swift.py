"""The bundled denoiser: one small network for σ from 0 to 75, in colour and in grey.

    python -m dn50_jax.main --config configs/swift.py --data PHOTOS --workdir runs/swift

docs/model-card.md gives its photographs, compute and scores. On an accelerator, add:

    --config.preset=large --config.patch=128 --config.batch=64 --config.steps=100000
    --config.precision=bfloat16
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
    Recipe,
    Run,
    Schedule,
    Source,
    Supervised,
)

# Between each collection's share of the images and its share of the pixels.
SHARES = {"nips17": 46, "cid22": 28, "clic2025": 17, "wallpapers": 5, "gb82": 4}

swift = Run(
    name="swift",
    model=Model("swift"),
    data=Data(
        tuple(Source(name, share) for name, share in SHARES.items()),
        Augment(shrink=0.3, recolor=0.15, repeat=0.04),
    ),
    noise=Noise(sigma=50, varied=0.5, sigma_range=(0, 75), grey=0.0625),
    # The floor stops flat patches, whose PSNR is unbounded, from taking over.
    objective=Supervised(((Loss("psnr", epsilon=3e-4),),)),
    optimizer=Optimizer("muon", betas=(0.95, 0.999), weight_decay=0.05),
    schedule=Schedule(1.6e-3, "linear", warmup=0.003, hold=0.1),
    # Larger patches at the end show the network pixels that are far from any border.
    phases=(Phase(64, 16, 26_000), Phase(96, 16, 7_000)),
)

# The floor above gives light noise little weight. A short run at a low rate makes up for that.
polish = dataclasses.replace(
    swift,
    name="polish",
    start="swift",
    noise=Noise(sigma=50, varied=0.75, sigma_range=(0, 75), grey=0.0625),
    objective=Supervised(((Loss("psnr", epsilon=1e-4),),)),
    schedule=Schedule(7e-5, "linear", warmup=0.05),
    phases=(Phase(96, 16, 600),),
)

recipe = Recipe((swift, polish), InferencePlan((Member("polish"),)), validate_every=1000)
