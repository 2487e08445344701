"""Three measures of a picture's quality that need no reference."""

import functools
import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors.numpy

from dn50_jax.data.selection.statistics import fit_with_neighbours, halve, normalize_contrast

# The authors' fitted models. live_models.txt has their origin and licence.
MODELS = Path(__file__).with_name("live_models.safetensors")
NIQE_BLOCK = 96


class Quality(NamedTuple):
    """Higher sharpness is better, and lower BRISQUE and NIQE.

    Those two are infinite if undefined.
    """

    sharpness: float
    brisque: float
    niqe: float


def measure(rgb: np.ndarray) -> Quality:
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float64)
    return Quality(laplacian_variance(grey), brisque(grey), niqe(grey))


def laplacian_variance(grey: np.ndarray) -> float:
    _, deviation = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_64F))
    return deviation.item() ** 2


def brisque(grey: np.ndarray) -> float:
    """BRISQUE: a support vector machine's prediction of how distorted people find the picture."""
    features = []
    for scale in (grey, halve(grey)):
        pixels, *products = fit_with_neighbours(normalize_contrast(scale, cv2.BORDER_CONSTANT))
        features += [pixels.symmetric_shape, pixels.variance]
        for fit in products:
            features += [fit.shape, fit.mean, fit.left**2, fit.right**2]
    model = _model("brisque")
    scaled = 2 * (np.array(features) - model["lowest"]) / model["range"] - 1
    kernel = np.exp(-model["gamma"] * np.square(scaled - model["vectors"]).sum(-1))
    score = float(kernel @ model["coefficients"] + model["intercept"])
    return math.inf if math.isnan(score) else score


def niqe(grey: np.ndarray) -> float:
    """NIQE: how far the statistics of a picture's blocks lie from pristine photographs'."""
    rows, columns = (side // NIQE_BLOCK for side in grey.shape)
    if rows * columns < 2:
        return math.inf
    whole = grey[: rows * NIQE_BLOCK, : columns * NIQE_BLOCK]
    features = np.stack(
        _niqe_features(whole, NIQE_BLOCK) + _niqe_features(halve(whole), NIQE_BLOCK // 2), -1
    )
    # Flat blocks have no statistics.
    features = features[np.isfinite(features).all(-1)]
    if len(features) < 2:
        return math.inf
    pristine = _model("niqe")
    gap = pristine["mean"] - features.mean(0)
    covariance = (pristine["covariance"] + np.cov(features, rowvar=False)) / 2
    return math.sqrt(gap @ np.linalg.pinv(covariance) @ gap)


def _niqe_features(grey: np.ndarray, side: int) -> list[np.ndarray]:
    normalized = normalize_contrast(grey, cv2.BORDER_REPLICATE)
    blocks = normalized.reshape(len(grey) // side, side, -1, side).swapaxes(1, 2)
    pixels, *products = fit_with_neighbours(blocks.reshape(-1, side, side))
    features = [pixels.shape, pixels.scale_per_deviation * (pixels.left + pixels.right) / 2]
    for fit in products:
        to_scale = fit.scale_per_deviation
        features += [fit.shape, fit.mean, fit.left * to_scale, fit.right * to_scale]
    return features


@functools.cache
def _model(name: str) -> dict[str, np.ndarray]:
    tensors = safetensors.numpy.load_file(MODELS)
    return {key.partition(".")[2]: tensors[key] for key in tensors if key.startswith(name)}
