"""Measures the noise that a noisy training picture already has."""

from typing import Literal, NamedTuple

import numpy as np

from dn50_jax.noise.blocks import Blocks
from dn50_jax.noise.diagnosis import diagnose
from dn50_jax.noise.shot import NoiseLine, fit_channels, is_independent
from dn50_jax.pixels import is_grey


class OwnNoise(NamedTuple):
    """A picture's measured noise. The defaults describe a clean picture."""

    # The σ of its white part, from 0 to 255.
    sigma: float = 0.0
    # The variance in red, green and blue. If no line fits, it is that of the white part.
    lines: tuple[NoiseLine, ...] = (NoiseLine(0.0, 0.0),) * 3
    kind: Literal["white", "shot", "other"] = "white"
    is_grey: bool = False


def measure_own_noise(rgb: np.ndarray) -> OwnNoise:
    grey = is_grey(rgb)
    blocks = Blocks.of(rgb[..., :1] if grey else rgb)
    sigma, whiteness, is_graphics, is_compressed = diagnose(blocks)
    white = OwnNoise(sigma, (NoiseLine(0.0, (sigma / 255) ** 2),) * 3, "white", grey)
    if is_compressed:
        return white._replace(kind="other")
    # In a colour picture, white noise is measured better in the chroma than channel by channel.
    if is_graphics or (whiteness >= 0.5 and not grey):
        return white
    lines = fit_channels(blocks)
    fits = lines is not None and is_independent(blocks, lines)
    if whiteness >= 0.5:
        # Shot noise looks white if all the smooth areas have about the same brightness.
        return white._replace(lines=lines * 3) if lines and fits else white
    if lines is None:
        return white._replace(kind="other")
    return OwnNoise(sigma, lines * 3 if grey else lines, "shot" if fits else "other", grey)
