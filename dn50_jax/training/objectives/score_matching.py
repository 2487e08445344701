"""Generalised denoising score matching (Tu et al., 2025), which needs no clean image."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax import recipe
from dn50_jax.models.base import Images, Network
from dn50_jax.noise.shot import variance
from dn50_jax.pixels import are_grey
from dn50_jax.training.corruption import Pairs
from dn50_jax.training.objectives.base import Context, Metrics, Objective


class Examples(NamedTuple):
    noisy: Images
    noisier: Images
    # The σ of `noisier`, and the fraction of its noise variance that was added.
    sigma: Array
    added_share: Array


class ScoreMatching(Objective):
    def __init__(self, settings: recipe.ScoreMatching) -> None:
        self.settings = settings

    def examples(self, pairs: Pairs, key: Array) -> Examples:
        noisy, own_sigma = pairs.noisy, pairs.sigma
        level_key, noise_key = jax.random.split(key)
        reach = (self.settings.max_ratio**2 - 1) ** 0.5
        ratio = reach * (1 - jax.random.uniform(level_key, own_sigma.shape))
        draws = jax.random.normal(noise_key, noisy.shape)
        # A grey patch's own noise is the same in all channels, so the added noise must be too.
        is_grey = are_grey(noisy)
        draws = jnp.where(is_grey, draws[..., :1], draws)
        if pairs.lines is None:
            deviation = own_sigma[:, None, None, None] / 255
        else:
            # Using the variance at the noisy value mimics keeping a random part of the photons.
            deviation = jnp.sqrt(variance(noisy, pairs.lines))
        noisier = noisy + ratio[:, None, None, None] * deviation * draws
        return Examples(noisy, noisier, own_sigma * jnp.hypot(1, ratio), ratio**2 / (1 + ratio**2))

    def loss(self, network: Network, examples: Examples, context: Context) -> Metrics:
        """The squared error of predicting the noisy patch from the noisier one.

        On average, the noisy patch lies `added_share` of the way from the noisier to the clean.
        """
        noisy, noisier, sigma, added_share = examples
        denoised = network(noisier, sigma, context.key)
        expected = noisier + added_share[:, None, None, None] * (denoised - noisier)
        return {"loss": jnp.square(expected - noisy).mean()}
