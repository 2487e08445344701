"""The sinusoidal embedding of a time step or a noise level."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def sinusoidal(time: Float[Array, "batch"], width: int) -> Float[Array, "batch 1 1 width"]:
    frequencies = (10_000 ** -np.linspace(0, 1, width // 2)).astype(np.float32)
    angles = time[:, None, None, None] * frequencies
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
