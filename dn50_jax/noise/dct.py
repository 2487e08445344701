"""The discrete cosine transform."""

import functools

import numpy as np


@functools.cache
def dct_matrix(size: int) -> np.ndarray:
    """The orthonormal DCT-II matrix, with a row for each frequency."""
    cosines = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).astype(np.float32)
