"""Fine-tunes any weights on your own clean pictures, with clipped and rounded Gaussian noise.

    python -m dn50_jax.main --config configs/finetune.py --data PHOTOS --config.weights=FILE

FILE is anything that `dn50 denoise --weights` takes, and it decides the network. Training is at one
σ, which `--config.sigma` sets. `--config.varied=1` draws σ from `sigma_range` instead. If training
never beats FILE in validation, the result is FILE unchanged.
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

finetune = Run(
    name="finetune",
    model=None,
    start="start",
    data=Data((Source("photos"),)),
    objective=Supervised(((Loss("l2"),),)),
    phases=(Phase(patch=128, batch=4, steps=2000),),
    optimizer=Optimizer(clip_norm=0.01),
    schedule=Schedule(5e-5, "cosine", warmup=0.05),
)

recipe = Recipe((finetune,), InferencePlan((Member("finetune"),)), (start,), validate_every=200)
