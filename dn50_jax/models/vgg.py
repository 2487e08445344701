"""VGG (Simonyan and Zisserman, 2015) as far as `relu3_3`, where VGG-16 and VGG-19 are alike."""

import itertools

from jax.nn import relu

from dn50_jax.layers.base import Features, Layer
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.resample import max_pool
from dn50_jax.layers.stack import Chain
from dn50_jax.models.base import Images


class VGGFeatures(Layer):
    def __init__(self) -> None:
        def convolutions(*widths: int) -> list:
            pairs = itertools.pairwise(widths)
            return [link for pair in pairs for link in (Conv(*pair, 3), relu)]

        self.features = Chain(
            *convolutions(3, 64, 64),
            max_pool,
            *convolutions(64, 128, 128),
            max_pool,
            *convolutions(128, 256, 256, 256),
        )

    def __call__(self, x: Images) -> Features:
        return self.features(x)
