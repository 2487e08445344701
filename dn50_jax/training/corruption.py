"""Turns a batch of patches into training pairs, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from dn50_jax.data.pipeline import Batch
from dn50_jax.models.base import Images
from dn50_jax.noise.camera import photograph
from dn50_jax.recipe import Data, Noise
from dn50_jax.training.losses.color import luma

MIXUP_CONCENTRATION = 1.2


class Pairs(NamedTuple):
    noisy: Images
    clean: Images
    sigma: Float[Array, "batch"]
    # For patches with noise of their own: its variance, as a `NoiseLine` for each channel.
    lines: Float[Array, "batch 3 2"] | None = None


def make_pairs(batch: Batch, data: Data, noise: Noise, key: Array) -> Pairs:
    """Makes the noisy and clean pairs. If the data has only noisy patches, `clean` is those too."""
    patches = jnp.asarray(batch.patches)
    if data.holds == "clean":
        return corrupt(patches, noise, key)
    patches /= jnp.iinfo(patches.dtype).max
    sigma, lines = jnp.asarray(batch.sigma), jnp.asarray(batch.lines)
    return Pairs(patches[..., :3], patches[..., -3:], sigma, lines)


def corrupt(patches: UInt8[Array, "batch height width 3"], noise: Noise, key: Array) -> Pairs:
    count = len(patches)
    noise_key, sigma_key, varied_key, grey_key = jax.random.split(key, 4)
    low, high = noise.sigma_range
    drawn = jax.random.uniform(sigma_key, (count,), minval=low, maxval=high)
    sigma = jnp.where(_choose(varied_key, count, noise.varied), drawn, noise.sigma)
    clean, draws = patches.astype(jnp.float32), jax.random.normal(noise_key, patches.shape)
    if noise.grey:
        is_grey = _choose(grey_key, count, noise.grey)[:, None, None, None]
        clean = jnp.where(is_grey, luma(clean).round(), clean)
        draws = jnp.where(is_grey, draws[..., :1], draws)
    noisy = clean + sigma[:, None, None, None] * draws
    if noise.clipped:
        noisy = noisy.clip(0, 255).round()
    pairs = Pairs(noisy / 255, clean / 255, sigma)
    if noise.camera:
        pairs = _photographed(pairs, patches, noise, jax.random.fold_in(key, 5))
    return _mix_up(pairs, noise.mixup, jax.random.fold_in(key, 4)) if noise.mixup else pairs


def _photographed(pairs: Pairs, patches: Array, noise: Noise, key: Array) -> Pairs:
    choice_key, camera_key = jax.random.split(key)
    chosen = _choose(choice_key, len(patches), noise.camera)
    noisy, clean = (
        jnp.where(chosen[:, None, None, None], real, white)
        for real, white in zip(photograph(patches / 255, camera_key), pairs[:2], strict=True)
    )
    return Pairs(noisy, clean, jnp.where(chosen, noise.sigma, pairs.sigma))


def _mix_up(pairs: Pairs, share: float, key: Array) -> Pairs:
    chance_key, blend_key = jax.random.split(key)
    drawn = jax.random.beta(blend_key, MIXUP_CONCENTRATION, MIXUP_CONCENTRATION)
    own = jnp.where(jax.random.bernoulli(chance_key, float(share)), drawn, 1)
    # A batch is in random order already, so mixing neighbours is as good as shuffling.
    noisy, clean = (own * x + (1 - own) * jnp.roll(x, 1, axis=0) for x in pairs[:2])
    sigma = jnp.hypot(own * pairs.sigma, (1 - own) * jnp.roll(pairs.sigma, 1))
    return Pairs(noisy, clean, sigma) if len(noisy) > 1 else pairs


def _choose(key: Array, count: int, share: float) -> Array:
    """A random mask of almost exactly `share` of a batch, which steadies the gradient."""
    order_key, rounding_key = jax.random.split(key)
    ranks = jax.random.permutation(order_key, count)
    return ranks + jax.random.uniform(rounding_key) < share * count
