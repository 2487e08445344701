"""Simulates the noise of cameras, phones, microscopes and film, as a pure function of a key."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dn50_jax.noise.camera import kinds
from dn50_jax.noise.camera.dice import Dice
from dn50_jax.noise.camera.jpeg import compressed
from dn50_jax.noise.camera.sensor import exposures
from dn50_jax.noise.camera.signals import Patch, brightness
from dn50_jax.pixels import from_unit, to_unit

type Patches = Float[Array, "batch height width 3"]

SHARES = {
    kinds.developed_raw: 0.24,
    kinds.camera_jpeg: 0.31,
    kinds.microscope: 0.10,
    kinds.grain: 0.29,
    kinds.untouched: 0.06,
}
# The variances of shot noise and read noise for `in_dim_light`.
DIM_LIGHT = np.array([4e-3, 3e-5], np.float32)


def photograph(photos: Patches, key: Array) -> tuple[Patches, Patches]:
    """Simulates noisy patches, rounded to 8 bits, and their clean targets. White is 1.

    The targets are not the photographs themselves, since they may be enlarged or relit.
    """
    order_key, rounding_key, patch_key = jax.random.split(key, 3)
    # Stratified sampling gives each batch nearly the stated shares, which steadies the gradient.
    count = len(photos)
    draws = (jax.random.permutation(order_key, count) + jax.random.uniform(rounding_key)) / count
    chosen = jnp.digitize(draws, np.cumsum(list(SHARES.values()))[:-1])
    with jax.default_matmul_precision("highest"):
        # Accelerators compute every kind for every patch at once. A CPU is faster with a loop.
        return jax.lax.platform_dependent(
            (photos, chosen, jax.random.split(patch_key, count)),
            cpu=functools.partial(jax.lax.map, _photograph_one),
            default=jax.vmap(_photograph_one),
        )


def in_dim_light(photo: np.ndarray) -> np.ndarray:
    """Adds a small sensor's noise at high ISO to an 8-bit RGB photograph, with a fixed seed."""

    @jax.jit
    def noisy(clean: Patch) -> Patch:
        return exposures(clean, Dice(jax.random.key(0)), *DIM_LIGHT)[0]

    return from_unit(np.array(noisy(to_unit(photo))), photo.dtype)


def _photograph_one(order: tuple[Patch, Array, Array]) -> tuple[Patch, Patch]:
    photo, kind, key = order
    dice = Dice(key)
    branches = [lambda key, take=take: take(photo, Dice(key)) for take in SHARES]
    noisy, clean, jpeg_share, grey_share, coarse_share = jax.lax.switch(kind, branches, dice.key())

    is_grey = (dice.uniform(0, 1) < grey_share) | (noisy == noisy[..., :1]).all()
    is_coarse = dice.uniform(0, 1) < coarse_share
    quality = 100 - jnp.where(is_coarse, dice.uniform(10, 50), dice.log_uniform(1, 20))
    noisy = jnp.where(is_grey, brightness(noisy.clip(0, 1)), noisy)
    saved = functools.partial(compressed, quality=quality, key=dice.key())
    noisy = jax.lax.cond(dice.uniform(0, 1) < jpeg_share, saved, lambda same: same, noisy)
    noisy, clean = (jnp.where(is_grey, brightness(x), x) for x in (noisy, clean))
    noisy = (255 * noisy.clip(0, 1)).round() / 255
    return noisy, jnp.where(kind == list(SHARES).index(kinds.untouched), noisy, clean)
