"""Makes sharp, well-lit training photographs look like the scenes in real noisy pictures."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.noise.camera.dice import Dice
from dn50_jax.noise.camera.signals import Patch, brightness


def enlarged(patch: Patch, dice: Dice) -> Patch:
    """Upscales a patch, since a camera's full frame is softer than a photo sized for the web."""
    scale = jnp.full(2, dice.sometimes(0.7, dice.log_uniform(1, 3.2), 1))
    shift = (1 - scale) * jnp.array(patch.shape[:2]) / 2
    larger = jax.image.scale_and_translate(patch, patch.shape, (0, 1), scale, shift, "lanczos3")
    return larger.clip(0, 1)


def relit(patch: Patch, dice: Dice) -> Patch:
    """Makes a patch dimmer, hazier or tinted, at random."""
    exposure = dice.sometimes(0.4, dice.log_uniform(0.15, 1), 1)
    cast = dice.sometimes(0.3, dice.uniform(0.6, 1.15, 3), 1)
    haze = dice.sometimes(0.15, dice.uniform(0, 0.5), 0)
    return (exposure * cast * (patch + haze * (patch.mean((0, 1)) - patch))).clip(0, 1)


def fluorescent(patch: Patch, dice: Dice) -> Patch:
    """Turns a patch into bright structure on a black background, as in fluorescence microscopy."""
    patch = dice.sometimes(0.4, 1 - patch, patch)
    level: Array = brightness(patch)
    ground = level.mean() + dice.uniform(-2, 0.7) * level.std()
    glow = jnp.maximum(patch - ground, 0) / jnp.maximum(level.max() - ground, 0.1)
    return (dice.log_uniform(0.08, 1.2) * glow ** dice.uniform(1, 1.8)).clip(0, 1)
