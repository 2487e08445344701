"""Simulates JPEG compression on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.noise.camera.dice import Dice
from dn50_jax.noise.camera.signals import FROM_YCC, TO_YCC, Patch
from dn50_jax.noise.dct import dct_matrix

BLOCK = 8
# A block of subsampled colour covers this many pixels a side.
UNIT = 2 * BLOCK
# Cameras have their own quantisation tables, so these only approximate the standard at quality 50.
_FREQUENCY = np.add.outer(np.arange(BLOCK), np.arange(BLOCK))
LUMA_STEPS = np.interp(_FREQUENCY, (0, 2, 4, 7, 10), (14, 12, 21, 58, 105))
CHROMA_STEPS = np.interp(_FREQUENCY, (0, 2, 5), (17, 23, 99))


def compressed(patch: Patch, quality: Array, key: Array) -> Patch:
    """A patch after JPEG at a `quality` of 50 to 100, with a random offset of the block grid."""
    (height, width, _), dice = patch.shape, Dice(key)
    margins = [(UNIT, -side % UNIT) for side in (height, width)]
    offset = dice.uniform(0, UNIT, 2).astype(int)
    padded = jnp.roll(jnp.pad(patch, [*margins, (0, 0)], "reflect"), -offset, (0, 1))
    luma, chroma = jnp.split(255 * padded.clip(0, 1) @ TO_YCC, [1], -1)

    scale = (100 - quality) / 50
    halved = jax.image.resize(chroma, (len(chroma) // 2, chroma.shape[1] // 2, 2), "linear", False)
    subsampled = jax.image.resize(_quantized(halved, scale * CHROMA_STEPS), chroma.shape, "linear")
    chroma = dice.sometimes(0.6, subsampled, _quantized(chroma, scale * CHROMA_STEPS))
    decoded = jnp.concatenate([_quantized(luma, scale * LUMA_STEPS), chroma], -1) @ FROM_YCC / 255
    return jnp.roll(decoded, offset, (0, 1))[UNIT : UNIT + height, UNIT : UNIT + width]


def _quantized(planes: Array, steps: Array) -> Array:
    height, width, channels = planes.shape
    dct, steps = dct_matrix(BLOCK), jnp.maximum(steps.round(), 1)
    blocks = planes.reshape(height // BLOCK, BLOCK, width // BLOCK, BLOCK, channels)
    spectra = jnp.einsum("uy,vx,iyjxc->ijcuv", dct, dct, blocks)
    kept = (spectra / steps).round() * steps
    return jnp.einsum("uy,vx,ijcuv->iyjxc", dct, dct, kept).reshape(planes.shape)
