"""Losses on brightness and colour."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from dn50_jax.models.base import Images
from dn50_jax.pixels import LUMA_WEIGHTS

HISTOGRAM_BINS, HISTOGRAM_SIGMA = 256, 0.01


def luma(x: Images) -> Array:
    return (x * jnp.array(LUMA_WEIGHTS)).sum(-1, keepdims=True)


def brightness_loss(output: Images, target: Images) -> Array:
    return jnp.abs((output - target).mean((1, 2, 3))).mean()


def luma_chroma_loss(output: Images, target: Images) -> Array:
    error = output - target
    return jnp.square(luma(error)).mean() + jnp.square(error - luma(error)).mean()


def histogram_loss(output: Images, target: Images) -> Array:
    """The L1 distance of soft histograms over the batch.

    As in its authors' code, each pixel position and channel has its own histogram.
    """
    centers = jnp.linspace(0, 1, HISTOGRAM_BINS)

    def histograms(row: Array) -> Array:
        return jnp.exp(-0.5 * ((row[..., None] - centers) / HISTOGRAM_SIGMA) ** 2).sum(0)

    def distance(rows: list[Array]) -> Array:
        first, second = (histograms(row) / total for row, total in zip(rows, totals, strict=True))
        return jnp.abs(first - second).mean()

    # Row by row, since all rows at once would take 256 times the memory of the batch.
    both = [x.swapaxes(0, 1) for x in (output, target)]
    totals = [
        jax.lax.map(jax.checkpoint(lambda r: histograms(r).sum()), x).sum() + 1e-6 for x in both
    ]
    return jax.lax.map(jax.checkpoint(distance), both).mean()
