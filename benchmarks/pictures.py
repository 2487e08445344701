"""Pictures of any size for the benchmarks: random, or made of the packaged photographs."""

import numpy as np

from dn50_jax.images import Picture, read_rgb, write_picture
from dn50_jax.photos import PHOTOS

SIZE_2K = (1356, 2040)


def picture(height, width):
    return np.random.default_rng(0).random((1, height, width, 3), np.float32)


def mosaic(height, width, seed=0):
    photos = [read_rgb(path)[:256, :256] for path in sorted(PHOTOS.glob("*.jpg"))]
    rng = np.random.default_rng(seed)
    grid = rng.integers(len(photos), size=(-(-height // 256), -(-width // 256)))
    return np.vstack([np.hstack([photos[n] for n in row]) for row in grid])[:height, :width].copy()


def saved(path, pixels):
    write_picture(path, Picture(pixels))
    return path
