"""Colour conversion and filtering for one patch, with white at 1."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dn50_jax.pixels import LUMA_WEIGHTS

type Patch = Float[Array, "height width 3"]

# JPEG's YCbCr: luma and two colour differences.
_LUMA = np.array(LUMA_WEIGHTS)
_YCC = np.stack([_LUMA, (np.eye(3)[2] - _LUMA) / 1.772, (np.eye(3)[0] - _LUMA) / 1.402], 1)
TO_YCC, FROM_YCC = _YCC.astype(np.float32), np.linalg.inv(_YCC).astype(np.float32)


def brightness(patch: Patch) -> Float[Array, "height width 1"]:
    return patch @ TO_YCC[:, :1]


def gaussian_response(shape: tuple[int, ...], radius: Array | float, stretch: Array) -> Array:
    """The frequency response of a Gaussian blur. `stretch` widens the blur along the rows."""
    down, across = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    squared = jnp.square(down / stretch) + jnp.square(across * stretch)
    return jnp.exp(-2 * (np.pi * radius) ** 2 * squared)


def filter_noise(noise: Patch, luma_response: Array, chroma_response: Array) -> Patch:
    """Filters RGB noise and returns it as YCbCr.

    The edges wrap around, which noise does not show.
    """
    response = jnp.stack([luma_response, chroma_response, chroma_response], -1)
    spectrum = jnp.fft.rfft2(noise @ TO_YCC, axes=(0, 1))
    return jnp.fft.irfft2(spectrum * response, noise.shape[:2], axes=(0, 1))


def with_deviations(ycc: Patch, luma: Array, chroma: Array) -> Patch:
    """Scales YCbCr noise to these standard deviations of luma and chroma, and returns it as RGB."""
    variances = jnp.square(ycc).mean((0, 1)) + 1e-12
    gains = luma / jnp.sqrt(variances[0]), chroma / jnp.sqrt(variances[1:].mean())
    return ycc * jnp.stack([gains[0], gains[1], gains[1]]) @ FROM_YCC
