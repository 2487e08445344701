"""Adds Gaussian noise on the host, reproducibly."""

import hashlib
import unicodedata

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.errors import UserError
from dn50_jax.pixels import as_array, as_pixels, from_unit, split_alpha, to_unit

# Resampling takes floats a little outside [0, 1]. Values further out than this are refused, since
# clipping would spoil them.
SLACK = 0.25


def check_sigma(sigma: float | None) -> float | None:
    if sigma is not None and not 0 <= sigma <= 255:
        raise UserError(f"σ must be from 0 to 255, got {sigma}")
    return sigma


def add_noise(
    clean: ArrayLike, sigma: float, *, seed: int = 0, name: str = "", clipped: bool = True
) -> np.ndarray:
    """Adds white Gaussian noise of `sigma`, from 0 to 255, to a picture or a batch.

    It takes uint8, uint16, or floats in [0, 1], and leaves alpha alone. The same `seed` and `name`
    give the same noise. With `clipped`, the result is clipped and rounded to the input's type.
    Otherwise it is float32, with white at 1.
    """
    check_sigma(sigma)
    given = as_array(clean)
    channels = given.shape[-1] if given.ndim > 2 and given.shape[-1] <= 4 else 1
    pixels = as_pixels(given.reshape(-1, 1, channels))
    noisy = to_unit(pixels)
    color, _ = split_alpha(noisy)
    if clipped and (color.min() < -SLACK or color.max() > 1 + SLACK):
        raise UserError(
            f"expected floats in [0, 1], got {color.min():g} to {color.max():g}; "
            "scale them, or pass clipped=False"
        )
    digest = hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="replace")).digest()
    rng = np.random.default_rng([seed, int.from_bytes(digest[:8])])
    noise = rng.standard_normal(color.shape, np.float32)
    noise *= sigma / 255
    color += noise
    if clipped:
        noisy = from_unit(noisy, given.dtype)
        split_alpha(noisy)[1][...] = split_alpha(pixels)[1]
    return noisy.reshape(given.shape)
