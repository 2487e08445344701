"""Keeps the network for real noise from changing what is not noise.

The network sees only a small area at once, in which grass or gravel can look like noise. But noise
covers a whole picture, so if the network barely changes many parts of it, there is no noise.
"""

import math

import cv2
import numpy as np

from dn50_jax.inference.preparation import Prepared, blocks_outside
from dn50_jax.noise.blocks import Blocks, energy
from dn50_jax.noise.shot import fit_channels, is_independent
from dn50_jax.pixels import bands, to_unit

# For two quantiles of the blocks' RMS change, in 8-bit levels: where the change starts to count as
# evidence of noise, and where it counts in full. The median is for pictures with a large part that
# has no noise.
SIGNS_OF_NOISE = {0.1: (0.7, 1.15), 0.5: (2.5, 4.0)}
# The same two thresholds, for the fraction of the variance that the network removes from the
# smoothest fifth of the blocks. That is large for noise, and small for a texture that fills the
# picture.
SHARE_TAKEN = (0.1, 0.3)
# A sample darkened by more than this was a hot pixel, which even a clean picture may have.
HOT = 60 / 255
NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.uint8)
# Clipping or gamma shifts a picture's tone only if its noise is about this many levels or more.
# With weaker noise, any shift that the network makes is undone.
SHIFTS_TONE = (6, 10)
# Tone is the mean over squares of `TONE_SIDE` pixels, blurred with a σ of `TONE_BLUR` squares.
TONE_SIDE, TONE_BLUR = 16, 0.75


def restrain(picture: Prepared, denoised: np.ndarray) -> bool:
    """Moves `denoised` back towards the picture, in place. Returns whether any change is left."""
    noise = picture.noise
    if not (noise.is_diagnosed and noise.real_share):
        return True
    blocks, after = (blocks_outside(x, picture.gaps) for x in (picture.stretched, denoised))
    # Flat borders and saturated areas cannot show noise.
    if not (could_show := (blocks.contrast > 0) & (blocks.saturation < 0.5).any(1)).any():
        return True
    before = blocks.where(could_show)
    change = after.samples[could_show].clip(0, 1) - before.samples
    rms = 255 * np.sqrt(np.square(change).mean((1, 2, 3)))

    if tone_share := noise.real_share * float(np.interp(np.median(rms), SHIFTS_TONE, (1, 0))):
        _restore_tone(picture, denoised, tone_share)
    evidence = _evidence_of_noise(before, change, rms)
    # Shot noise is faint on a dark background, but no scene can be mistaken for it.
    if evidence < 1 and (lines := fit_channels(blocks)) and is_independent(blocks, lines):
        evidence = 1
    return _keep(1 - noise.real_share * (1 - evidence), picture.stretched, denoised)


def _evidence_of_noise(before: Blocks, change: np.ndarray, rms: np.ndarray) -> float:
    """How strongly the network's changes suggest that there was noise, from 0 to 1."""
    signs = [np.interp(np.quantile(rms, q), span, (0, 1)) for q, span in SIGNS_OF_NOISE.items()]
    smoothest = np.argsort(energy(before.coarse))[: math.ceil(len(before) / 5)]
    taken, held = (x[smoothest].var((2, 3)).sum() for x in (change, before.samples))
    return float(min(max(signs), np.interp(taken / held, SHARE_TAKEN, (0, 1))))


def _restore_tone(picture: Prepared, denoised: np.ndarray, share: float) -> None:
    height, width, channels = denoised.shape
    coarse_size = math.ceil(width / TONE_SIDE), math.ceil(height / TONE_SIDE)
    for channel in range(channels):
        change = denoised[..., channel].clip(0, 1) - to_unit(picture.stretched[..., channel])
        # Hot pixels and gaps say nothing of the tone.
        change[np.abs(change) > HOT] = 0
        if picture.gaps is not None:
            change[picture.gaps] = 0
        means = cv2.resize(change, coarse_size, interpolation=cv2.INTER_AREA)
        shift = cv2.GaussianBlur(means, (0, 0), TONE_BLUR)
        denoised[..., channel] -= cv2.resize(share * shift, (width, height), change)


def _keep(share: float, stretched: np.ndarray, denoised: np.ndarray) -> bool:
    """Keeps `share` of the change, and all of it at hot pixels.

    Returns whether any change is left.
    """
    has_hot_pixels = False
    for band in bands(denoised):
        seen, part = to_unit(stretched[band]), denoised[band]
        if (is_hot := seen - part > HOT).any():
            has_hot_pixels = True
            # The network leaves a trace of a hot pixel, in case it was a glint. This removes it.
            around = cv2.dilate(part, NEIGHBOURS).reshape(part.shape)
            np.minimum(part, around, out=part, where=is_hot)
        if share < 1:
            np.copyto(part, seen + share * (part - seen), where=~is_hot)
    return share > 0 or has_hot_pixels
