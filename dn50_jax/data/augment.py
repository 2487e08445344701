"""Cuts one random, augmented patch out of an image."""

import cv2
import numpy as np
from PIL import Image

from dn50_jax.data.stored import Pixels
from dn50_jax.recipe import Augment

SHARPEN_WINDOW, SHARPEN_SIGMA, SHARPEN_THRESHOLD, SHARPEN_AMOUNT = (51, 51), 8, 10, 0.5


def random_patch(
    image: Pixels, size: int, augment: Augment, rng: np.random.Generator
) -> np.ndarray:
    shrink, repeat, recolor, mirror, flip, transpose = rng.random(6)
    if repeat < augment.repeat:
        patch = _repeat(image, size, rng)
    elif shrink < augment.shrink:
        side = min(round(size * rng.uniform(1, 2)), *image.shape[:2])
        patch = cv2.resize(
            _crop(image, side, side, rng), (size, size), interpolation=cv2.INTER_AREA
        )
    elif augment.whole or augment.reduction > 1:
        side = min(size * augment.reduction, *image.shape[:2])
        large = image[:, :] if augment.whole else _crop(image, side, side, rng)
        patch = np.asarray(Image.fromarray(large).resize((size, size), Image.Resampling.BICUBIC))
    else:
        patch = _crop(image, size, size, rng)
    if augment.sharpen and rng.random() < augment.sharpen:
        patch = sharpen(patch)
    if recolor < augment.recolor:
        patch = _recolor(patch, rng)
    if augment.rotations:
        patch = np.rot90(patch, int(4 * transpose))
    if augment.flips:
        patch = patch[:: 1 if flip < 0.5 else -1, :: 1 if mirror < 0.5 else -1]
    # A view would keep the whole image in memory.
    return patch.copy()


def sharpen(patch: np.ndarray) -> np.ndarray:
    """An unsharp mask that spares flat regions, as Real-ESRGAN's does."""

    def blur(x: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(x.astype(np.float32), SHARPEN_WINDOW, SHARPEN_SIGMA)

    detail = patch - blur(patch)
    mask = blur(np.abs(detail) > SHARPEN_THRESHOLD)
    sharp = (patch + SHARPEN_AMOUNT * detail).clip(0, 255)
    return (patch + mask * (sharp - patch)).round().astype(np.uint8)


def _crop(image: Pixels, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    top, left = rng.integers(image.shape[0] - height + 1), rng.integers(image.shape[1] - width + 1)
    return image[top : top + height, left : left + width]


def _recolor(patch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    saturation, contrast = rng.uniform(1, 2.2), rng.uniform(0.9, 1.5)
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)[rng.permutation(3)]
    offset = (1 - contrast) * patch.mean() + rng.uniform(-30, 20)
    return cv2.transform(patch, np.column_stack([mixing, np.full(3, offset)]))


def _repeat(image: Pixels, size: int, rng: np.random.Generator) -> np.ndarray:
    # Drawn at twice the size and then halved, which keeps the edges sharp without aliasing.
    height, width = (min(side, int(rng.integers(8, 64))) for side in image.shape[:2])
    angle = rng.normal(0, 0.4)
    cos, sin = np.cos(angle), np.sin(angle)
    homography = np.eye(3)
    homography[:2, :2] = np.array([[cos, -sin], [sin, cos]]) + rng.normal(0, 0.15, (2, 2))
    homography[2, :2] = rng.uniform(-0.1, 0.1, 2) / size
    large = cv2.warpPerspective(
        _crop(image, height, width, rng),
        homography,
        (2 * size, 2 * size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_WRAP,
    )
    return cv2.resize(large, (size, size), interpolation=cv2.INTER_AREA)
