"""The kinds of real noise. Each turns a photograph's patch into a noisy and a clean one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dn50_jax.noise.camera import scenes
from dn50_jax.noise.camera.dice import Dice
from dn50_jax.noise.camera.sensor import exposures, hot_pixels
from dn50_jax.noise.camera.signals import (
    Patch,
    brightness,
    filter_noise,
    gaussian_response,
    with_deviations,
)

LEVEL = 1 / 255


class Shot(NamedTuple):
    noisy: Patch
    clean: Patch
    # The probabilities that the picture is then saved as a JPEG, and that it is turned grey.
    jpeg_share: float
    grey_share: float
    # The fraction of those JPEGs that are heavily compressed, as for the web.
    coarse_share: float = 0.25


def developed_raw(photo: Patch, dice: Dice) -> Shot:
    """A phone's or camera's raw file, developed with no noise reduction."""
    clean = scenes.relit(scenes.enlarged(photo, dice), dice)
    # Most of these have strong noise, since that is when people reach for a denoiser.
    shot = dice.sometimes(0.6, dice.log_uniform(8e-4, 0.025), dice.log_uniform(5e-5, 0.02))
    read = shot**2.18 * np.exp(1.2) * dice.log_uniform(0.3, 4)
    return Shot(*exposures(clean, dice, shot, read), 0.2, 0.04)


def camera_jpeg(photo: Patch, dice: Dice) -> Shot:
    """A camera's own noise reduction leaves grain in the brightness and blotches in the colour."""
    clean = scenes.relit(scenes.enlarged(photo, dice), dice)
    shot = dice.log_uniform(2e-4, 4e-3)
    read = shot**2 * dice.log_uniform(0.1, 4)
    # The noise is made weak here and rescaled below. Strong noise would shift the tone, and the
    # filters would magnify that shift into a tint.
    noise = jnp.subtract(*exposures(clean, dice, shot, read, scale=0.02))
    # A picture that was enlarged afterwards has coarser noise throughout.
    zoom, stretch = dice.sometimes(0.15, dice.uniform(1, 2), 1), dice.log_uniform(0.85, 1.18)

    def blur(radius: Array) -> Array:
        return gaussian_response(clean.shape, zoom * radius, stretch)

    sharpening = 1 + dice.uniform(-0.5, 1.2) * (1 - blur(dice.uniform(0.7, 2)))
    fine, share = dice.log_uniform(0.5, 2.5), dice.uniform(0, 1)
    blotches = (1 - share) * blur(fine) + share * blur(fine * dice.uniform(1.3, 3))
    noise = filter_noise(noise, blur(dice.uniform(0.1, 0.9)) * sharpening, blotches)
    luma = dice.log_uniform(1.5, 13) * LEVEL
    noise = with_deviations(noise, luma, luma * dice.log_uniform(0.25, 1.3))
    return Shot(clean + noise * _tone_curve(clean, dice), clean, 0.6, 0.07)


def microscope(photo: Patch, dice: Dice) -> Shot:
    """Photon shot noise over a detector's dark level, with no tone curve and no Bayer mosaic."""
    sharp = scenes.enlarged(photo, dice)
    light = dice.sometimes(0.65, scenes.fluorescent(sharp, dice), scenes.relit(sharp, dice))
    is_grey = dice.chance(0.8)
    light = jnp.where(is_grey, brightness(light), light)
    photon = dice.log_uniform(0.3, 30) * LEVEL
    counts = jax.random.poisson(dice.key(), light / photon)
    # A photomultiplier amplifies each photon by a different amount.
    variance = counts * jnp.square(photon * dice.uniform(-0.5, 0.8).clip(0))
    variance += jnp.square(dice.log_uniform(0.2, 8) * LEVEL)
    noise = photon * counts - light + jnp.sqrt(variance) * dice.normal(light.shape)
    # A scanning detector is slow, and so smears noise along its line.
    smear = dice.sometimes(0.5, dice.uniform(0, 0.25), 0)
    noise += smear * (jnp.roll(noise, 1, 1) - noise) + hot_pixels(light.shape, dice)
    clean = (light + dice.sometimes(0.7, dice.log_uniform(1, 30), 0) * LEVEL).clip(0, 1)
    noisy = clean + jnp.where(is_grey, noise[..., :1], noise)
    # With fewer than three stains, a channel stays empty.
    is_stained = is_grey | (dice.uniform(0, 1, 3) < 0.75)
    return Shot(is_stained * noisy, is_stained * clean, 0.05, 0.0)


def grain(photo: Patch, dice: Dice) -> Shot:
    """Gaussian noise, from white to a film's grain, in colour or not, and uneven over the frame."""
    clean = scenes.relit(dice.sometimes(0.6, photo, scenes.enlarged(photo, dice)), dice)
    is_white = dice.chance(0.7)
    radius = jnp.where(is_white, 0, dice.uniform(0.3, 1.1))
    response = gaussian_response(clean.shape, radius, dice.log_uniform(0.9, 1.1))
    luma = jnp.where(is_white, dice.log_uniform(4, 36), dice.log_uniform(2, 20)) * LEVEL
    # Independent noise in R, G and B has about 0.96 times as much chroma noise as luma noise.
    chroma = luma * dice.sometimes(0.35, dice.uniform(-0.5, 0.7).clip(0), 0.96)
    noise = with_deviations(
        filter_noise(dice.normal(clean.shape), response, response), luma, chroma
    )
    slope = dice.sometimes(0.5, dice.uniform(-1, 1, 2), 0)
    places = np.indices(clean.shape[:2]).transpose(1, 2, 0) / max(clean.shape[:2]) - 0.5
    noise *= jnp.exp(places @ slope)[..., None] * dice.sometimes(0.4, _tone_curve(clean, dice), 1)
    return Shot(clean + noise + hot_pixels(clean.shape, dice), clean, 0.65, 0.15, 0.65)


def untouched(photo: Patch, dice: Dice) -> Shot:
    """No noise, which teaches a network to leave texture alone."""
    clean = dice.sometimes(0.3, scenes.relit(scenes.enlarged(photo, dice), dice), photo)
    return Shot(clean, clean, 0.4, 0.15)


def _tone_curve(clean: Patch, dice: Dice) -> Array:
    """A random gain for the noise at each brightness, since makers' tone curves differ in slope."""
    knots = jnp.array([0, 0.15, 0.4, 0.7, 1])
    factors = dice.log_uniform(0.7, 1.4, 5) * dice.uniform(0.35, 1) ** jnp.array([1, 0, 0, 0, 0.5])
    return jnp.interp(brightness(clean), knots, factors)
