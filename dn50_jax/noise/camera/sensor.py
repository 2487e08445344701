"""The noise of a colour sensor, carried through to the finished picture (Brooks et al., 2019)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from dn50_jax.noise.camera.dice import Dice
from dn50_jax.noise.camera.signals import Patch, brightness

# Below this, a tone curve is a straight line, as sRGB's is.
TOE = 0.003


def exposures(
    clean: Patch, dice: Dice, shot: Array, read: Array, scale: float = 1
) -> tuple[Patch, Patch]:
    """A noisy picture whose raw values have the variance shot · x + read, and its clean target.

    The target is the mean of many such exposures, which clipping lifts in the deepest shadows.
    Undoing that lift would take a guess about the camera, and a wrong guess tints the picture, so
    the network is trained to keep it. `scale` multiplies all of the noise.
    """
    gamma, saturation = dice.uniform(1.8, 2.4), dice.uniform(1, 1.9)
    red, blue = dice.uniform(1.3, 2.5, 2)
    white_balance = jnp.stack([red, 1, blue])
    black = TOE ** (1 / gamma)

    def saturated(x: Patch, factor: Array) -> Patch:
        return brightness(x) + factor * (x - brightness(x))

    def developed(raw: Patch) -> Patch:
        light = saturated(raw * white_balance, saturation).clip(0, 1)
        return ((light + TOE) ** (1 / gamma) - black) / ((1 + TOE) ** (1 / gamma) - black)

    linear = (black + clean * ((1 + TOE) ** (1 / gamma) - black)) ** gamma - TOE
    raw = saturated(linear, 1 / saturation) / white_balance
    plane = raw.shape[0], raw.shape[1], 1
    deviation = scale * jnp.sqrt(shot * jnp.maximum(raw, 0) + read + 1e-20)
    noisy = raw + deviation * dice.normal(plane)
    # Each row is read out with an error of its own, which shows as bands.
    banding = dice.sometimes(0.15, dice.uniform(0, 0.2), 0) * read**0.5
    noisy += scale * (banding * dice.normal((len(raw), 1, 1)) + hot_pixels(plane, dice))
    lifted = raw * norm.cdf(raw / deviation) + deviation * norm.pdf(raw / deviation)
    is_clipped = dice.chance(0.8)
    noisy, mean = jnp.where(is_clipped, noisy.clip(0, 1), noisy), jnp.where(is_clipped, lifted, raw)
    # Only the noise is demosaiced, so that the target stays sharp.
    return developed(mean + demosaiced(noisy - mean, dice)), developed(mean)


def hot_pixels(shape: tuple[int, ...], dice: Dice) -> Array:
    """Values to add as hot pixels. They are sparse, and most patches get none."""
    density = dice.sometimes(0.12, dice.log_uniform(2e-4, 4e-3), 0)
    draws = jax.random.uniform(dice.key(), shape)
    return jnp.where(draws < density, 0.1 + 0.9 * draws / jnp.maximum(density, 1e-9), 0)


def demosaiced(patch: Patch, dice: Dice) -> Patch:
    """Keeps one colour for each pixel, in Bayer's pattern, and interpolates the other two.

    The method lies between bilinear interpolation and that of Malvar, He and Cutler (2004).
    """
    phase, sharpness = dice.uniform(0, 1, 2) < 0.5, dice.uniform(-0.2, 3).clip(0, 1)
    in_red_row = (np.arange(patch.shape[0]) % 2 == phase[0])[:, None]
    in_red_column = np.arange(patch.shape[1]) % 2 == phase[1]
    is_red, is_blue = in_red_row & in_red_column, ~in_red_row & ~in_red_column
    mosaic = jnp.select([is_red, is_blue], [patch[..., 0], patch[..., 2]], patch[..., 1])

    def pair(down: int, across: int) -> Float[Array, "height width"]:
        """The mean of the two neighbours at this offset and its opposite."""
        ahead, behind = (jnp.roll(mosaic, (s * down, s * across), (0, 1)) for s in (1, -1))
        return (ahead + behind) / 2

    corners, far_across, far_down = (pair(1, 1) + pair(1, -1)) / 2, pair(0, 2), pair(2, 0)
    curvature = sharpness * (mosaic - (far_across + far_down) / 2)
    green = (pair(0, 1) + pair(1, 0)) / 2 + curvature / 2
    opposite = corners + curvature * 3 / 4
    in_row = pair(0, 1) + sharpness * (5 * mosaic - 4 * corners - 2 * far_across + far_down) / 8
    in_column = pair(1, 0) + sharpness * (5 * mosaic - 4 * corners - 2 * far_down + far_across) / 8
    sites = [is_red, is_blue, jnp.broadcast_to(in_red_row, mosaic.shape)]
    return jnp.stack(
        [
            jnp.select(sites, [mosaic, opposite, in_row], in_column),
            jnp.where(is_red | is_blue, green, mosaic),
            jnp.select(sites, [opposite, mosaic, in_column], in_row),
        ],
        -1,
    )
