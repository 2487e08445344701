"""Tells XLA's CPU backend which values to store, and which to work out where they are used."""

from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array


@jax.custom_vjp
def stored[Tree](arrays: Tree) -> Tree:
    """The same values, written out before they are read. So are their gradients.

    A loop runs up to eight times slower if XLA merges a dynamic slice or a padding into it.
    `optimization_barrier` is removed too early to prevent that, so this is a call that XLA may
    not inline.
    """
    with set_xla_metadata(inlineable="false"):
        return _copied(arrays)


@jax.jit
def _copied(arrays: Any) -> Any:
    return jax.tree.map(lambda x: x * 1, arrays)


stored.defvjp(lambda arrays: (stored(arrays), None), lambda _, cotangents: (stored(cotangents),))


def keeping_products(work: Callable[..., Array]) -> Callable[..., Array]:
    """Stores only matrix products for the backward pass. The rest is cheaper to compute again."""
    policy = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
    return jax.checkpoint(work, prevent_cse=False, policy=policy)
