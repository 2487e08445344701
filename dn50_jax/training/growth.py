"""Starts a wider or deeper network from a trained one, so that what it learnt is not lost."""

from jaxtyping import Array

from dn50_jax.models import Config, Network
from dn50_jax.training.parameters import by_name, with_parameters

# New layers start at this share of their usual size, so that a new residual block changes little.
NEW_LAYER_SCALE = 0.2


def can_grow(small: Config, large: Config) -> bool:
    """Whether every parameter of the one fits in its namesake in the other."""
    old, new = by_name(small.declare()), by_name(large.declare())
    return type(small) is type(large) and all(
        name in new and all(a <= b for a, b in zip(value.shape, new[name].shape, strict=True))
        for name, value in old.items()
    )


def grown(small: Network, config: Config, seed: int) -> Network:
    """New channels get random weights, but the old channels do not read them at first."""
    large, old = config.build(seed), by_name(small)

    def filled(name: str, fresh: Array) -> Array:
        if name not in old:
            return fresh * NEW_LAYER_SCALE if fresh.ndim > 1 else fresh
        corner = tuple(map(slice, old[name].shape))
        # The last axis is the output channel.
        return fresh.at[..., corner[-1]].set(0).at[corner].set(old[name])

    return with_parameters(large, {name: filled(name, x) for name, x in by_name(large).items()})
