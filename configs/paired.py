"""Adapts the bundled denoiser to your own camera, from noisy pictures and clean ones.

    python -m dn50_jax.main --config configs/paired.py --data clean=CLEAN --data noisy=NOISY

The two folders hold aligned pictures with the same names and sizes. The noise may be of any kind.
Training starts from the bundled network that suits the noise, or from `--config.weights=FILE`.
"""

from dn50_jax.recipe import (
    Data,
    InferencePlan,
    Loss,
    Member,
    Model,
    Optimizer,
    Phase,
    Pretrained,
    Recipe,
    Run,
    Schedule,
    Source,
    Supervised,
)

start = Pretrained("start", Model("swift"), "default")

adapt = Run(
    name="adapt",
    model=None,
    start="start",
    data=Data((Source("clean"),), holds="pairs"),
    objective=Supervised(((Loss("psnr", epsilon=1e-4),),)),
    phases=(Phase(patch=64, batch=16, steps=2000),),
    optimizer=Optimizer("muon", betas=(0.95, 0.999)),
    schedule=Schedule(3e-4, "linear", warmup=0.02),
    # bfloat16 would round away the faint noise of 16-bit pictures.
    precision="float32",
)

recipe = Recipe((adapt,), InferencePlan((Member("adapt"),)), (start,), validate_every=200)
