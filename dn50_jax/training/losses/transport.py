"""The debiased Sinkhorn divergence (Feydy et al., 2019) between two batches of images."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dn50_jax.models.base import Images

# The entropic regularisation: the square of the blur, 0.05.
TEMPERATURE = 0.0025
COOLING_STEPS, SETTLING_STEPS = 100, 100


def sinkhorn_divergence(output: Images, target: Images) -> Array:
    """Each image is one point, and the cost between two points is half their squared distance."""
    return (
        _transport(output, target) - (_transport(output, output) + _transport(target, target)) / 2
    )


def _transport(first: Images, second: Images) -> Array:
    cost = jnp.square(first[:, None] - second).sum((2, 3, 4)) / 2
    fixed = jax.lax.stop_gradient(cost)

    def update(potentials: tuple[Array, Array], heat: Array) -> tuple[tuple[Array, Array], None]:
        rows, columns = potentials
        return (
            (rows + _soft_minimum(fixed - columns, heat)) / 2,
            (columns + _soft_minimum(fixed.T - rows, heat)) / 2,
        ), None

    # At so low a temperature the potentials converge only if it is lowered gradually.
    cooling = jnp.geomspace(fixed.max() + TEMPERATURE, TEMPERATURE, COOLING_STEPS)
    heats = jnp.concatenate([cooling, jnp.full(SETTLING_STEPS, TEMPERATURE)])
    (_, columns), _ = jax.lax.scan(update, (jnp.zeros(len(cost)),) * 2, heats)
    # At the optimum the potentials are stationary, so only this last step needs a gradient.
    return _soft_minimum(cost - columns, TEMPERATURE).mean() + columns.mean()


def _soft_minimum(costs: Float[Array, "rows columns"], heat: Array | float) -> Array:
    return -heat * jax.nn.logsumexp(-costs / heat, axis=1, b=1 / costs.shape[1])
