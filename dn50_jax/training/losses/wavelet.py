"""The stationary wavelet loss (Korkmaz and Tekalp, 2024)."""

import jax.numpy as jnp
import numpy as np
import pywt
from jaxtyping import Array

from dn50_jax.models.base import Images

# BT.601 luma on the scale of 0 to 255. Its offset cancels in a difference.
LUMA = np.array([65.481, 128.553, 24.966], np.float32)
# Rows: low- and high-pass along the height. Columns: the same along the width.
BAND_WEIGHTS = np.array([[0.05, 0.025], [0.025, 0.02]], np.float32)


def wavelet_loss(output: Images, target: Images) -> Array:
    """The weighted L1 norms of the luma error's four undecimated Symlet-19 bands."""
    error = ((output - target) * LUMA).sum(-1)
    vertical, horizontal = (_filter_bank(side) for side in error.shape[1:])
    bands = jnp.einsum("vyh,bhw,uxw->vubyx", vertical, error, horizontal, precision="highest")
    return (jnp.abs(bands).mean((2, 3, 4)) * BAND_WEIGHTS).sum()


def _filter_bank(size: int) -> Array:
    """The low-pass and high-pass filters as circulant matrices, which is faster for 38 taps."""
    wavelet = pywt.Wavelet("sym19")
    # The authors rescale the low-pass filter alone.
    taps = np.stack([np.divide(wavelet.dec_lo, np.sqrt(2)), wavelet.dec_hi], axis=1)
    first_row = np.zeros((size, 2), np.float32)
    np.add.at(first_row, (len(taps) // 2 - np.arange(len(taps))) % size, taps)
    positions = jnp.arange(size)
    return jnp.asarray(first_row.T)[:, (positions - positions[:, None]) % size]
