"""Adapts the bundled denoiser to your own subjects, from noisy pictures alone.

    python -m dn50_jax.main --config configs/noisy_only.py --data NOISY

Score matching learns noise that is independent from pixel to pixel: white noise, or the shot noise
of counted photons. It measures the noise in each picture. For other noise, use `paired.py`.
Training starts from the bundled network that suits the noise, or from `--config.weights=FILE`.
"""

from dn50_jax.recipe import (
    Data,
    InferencePlan,
    Member,
    Model,
    Optimizer,
    Phase,
    Pretrained,
    Recipe,
    Run,
    Schedule,
    ScoreMatching,
    Source,
)

start = Pretrained("start", Model("swift"), "default")

adapt = Run(
    name="adapt",
    model=None,
    start="start",
    data=Data((Source("noisy"),), holds="noisy"),
    objective=ScoreMatching(max_ratio=1.5),
    phases=(Phase(patch=64, batch=16, steps=2000),),
    optimizer=Optimizer("muon", betas=(0.95, 0.999)),
    schedule=Schedule(1e-4, "linear", warmup=0.02),
    # bfloat16 would round away the faint noise of 16-bit pictures.
    precision="float32",
)

recipe = Recipe((adapt,), InferencePlan((Member("adapt"),)), (start,), validate_every=200)
