"""Marks the values that are worth storing even when a block is computed again for its gradient."""

import jax
from jax.ad_checkpoint import checkpoint_name

# A policy for `jax.checkpoint`.
KEEP_SMALL = jax.checkpoint_policies.save_only_these_names("small")


def small[Tree](arrays: Tree) -> Tree:
    """Arrays that take little memory but much work, such as sums over all pixels."""
    return jax.tree.map(lambda array: checkpoint_name(array, "small"), arrays)
