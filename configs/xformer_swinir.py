"""X-L, eighteenth: the published Xformer and SwinIR, averaged. Reported: 26.85 dB.

    python -m dn50_jax.main --config configs/xformer_swinir.py --data DATA \\
        --config.xformer.weights=FILE

Nothing is trained. Xformer's weights must be fetched by hand, from the address in the README of
gladzhang/Xformer. Our choices: the σ = 50 checkpoints, the eight-way self-ensemble and the equal
weights. Both networks were trained on unclipped noise, so they get the clipping correction, which
the team did not use.
"""

from dn50_jax.recipe import InferencePlan, Member, Model, Pretrained, Recipe

pretrained = (
    Pretrained("xformer", Model("xformer"), "xformer_color_dn_sigma50.pth"),
    Pretrained("swinir", Model("swinir"), "swinir-50"),
)
members = tuple(Member(given.name, self_ensemble=8) for given in pretrained)

recipe = Recipe(runs=(), inference=InferencePlan(members), pretrained=pretrained)
