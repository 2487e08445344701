"""mygo, twentieth: a plain U-Net on whole, resized images. Reported: 24.92 dB.

    python -m dn50_jax.main --config configs/unet.py --data DATA

The values are from the team's code, with three of its faults put right: we add the noise after
resizing, give SSIM its Gaussian window, and validate on images that are not trained on. Our
choices: bicubic resizing, SSIM without the team's rescaling of each batch, and bfloat16 in place of
float16.
"""

from dn50_jax.recipe import (
    Augment,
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

unet = Run(
    name="unet",
    model=Model("unet"),
    data=Data((Source("div2k"),), Augment(flips=False, rotations=False, whole=True)),
    objective=Supervised(((Loss("l2"), Loss("ssim", 0.1)),)),
    phases=(Phase(patch=512, batch=4, epochs=80),),
    optimizer=Optimizer("adam"),
    schedule=Schedule(1e-4, "constant"),
    patience=10 / 80,
    target_psnr=30,
)
member = Member("unet", tilings=(Tiling(256, 32, "uniform"),))

# An epoch of DIV2K is 200 steps.
recipe = Recipe(runs=(unet,), inference=InferencePlan((member,)), validate_every=200)
