"""Finds and fills gaps: pixels that show nothing of the scene, and must not bleed into it."""

import functools

import cv2
import numpy as np

from dn50_jax.pixels import bands, is_float, split_alpha
from dn50_jax.value_range import ValueRange

# A star or a bead lights its neighbours to more than this fraction of its own brightness, and a hot
# pixel does not.
LONE_SHARE = 1 / 3


def find_gaps(samples: np.ndarray, value_range: ValueRange) -> np.ndarray | None:
    """A mask of the pixels that are NaN, outside the range, or transparent and blank.

    None if empty.
    """
    gaps = np.zeros(samples.shape[:2], bool)
    color, alpha = split_alpha(samples)
    for band in bands(samples):
        if is_float(samples.dtype):
            gaps[band] |= ~_in_all_channels(np.isfinite(color[band]))
        if not value_range.is_standard(samples.dtype):
            gaps[band] |= _in_all_channels(value_range.excludes(color[band]))
        if (is_transparent := alpha[band] == 0).any():
            gaps[band] |= is_transparent[..., 0] & _is_blank(color[band])
    return gaps if gaps.any() else None


def fill_gaps(pixels: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Fills the gaps by mirroring the picture into them, noise and all, like reflection padding."""
    if gaps.all() or not gaps.any():
        return pixels
    # Each label is the number of the nearest pixel outside the gaps, counted from 1, row by row.
    _, labels = cv2.distanceTransformWithLabels(
        gaps.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = np.array(np.divmod(np.flatnonzero(~gaps)[labels[gaps] - 1], gaps.shape[1]))
    last = np.array(gaps.shape)[:, None] - 1
    mirrored = (2 * nearest - np.nonzero(gaps)).clip(0, last)
    filled = pixels.copy()
    filled[gaps] = pixels[tuple(np.where(gaps[tuple(mirrored)], nearest, mirrored))]
    return filled


def without_hot_pixels(samples: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Replaces each isolated sample that lies outside the range with its local median."""
    if value_range.is_standard(samples.dtype):
        return samples
    repaired, (color, _) = samples, split_alpha(samples)
    for band in bands(samples):
        if not (is_outside := value_range.excludes(color[band])).any():
            continue
        top, rows = max(0, band.start - 1), len(is_outside)
        levels = (color[top : band.stop + 1] - np.float64(value_range.black)) / value_range.span
        levels = np.nan_to_num(levels).clip(-1e30, 1e30).astype(np.float32)
        inside = slice(band.start - top, band.start - top + rows)
        own, around = levels[inside], np.atleast_3d(cv2.medianBlur(levels, 3))[inside]
        # A bright sample is measured from black, and a dark one from white.
        is_lone = np.where(own > 0, around < LONE_SHARE * own, 1 - around < LONE_SHARE * (1 - own))
        is_hot = is_outside & is_lone & np.isfinite(color[band])
        if is_hot.any():
            repaired = samples.copy() if repaired is samples else repaired
            split_alpha(repaired)[0][band][is_hot] = value_range.restore(
                around[is_hot], color.dtype
            )
    return repaired


def _is_blank(color: np.ndarray) -> np.ndarray:
    """Marks pixels that are black or equal to a neighbour in their row.

    A photograph that is merely hidden by its alpha mask is neither.
    """
    is_blank = _in_all_channels(color == 0)
    repeats = _in_all_channels(color[:, 1:] == color[:, :-1])
    is_blank[:, 1:] |= repeats
    is_blank[:, :-1] |= repeats
    return is_blank


def _in_all_channels(holds: np.ndarray) -> np.ndarray:
    # NumPy is slow to reduce along so short an axis.
    return functools.reduce(np.logical_and, np.moveaxis(holds, -1, 0))
