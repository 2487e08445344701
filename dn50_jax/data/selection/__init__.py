"""Chooses the pictures worth training on: large, sharp, undistorted and varied."""

from dn50_jax.data.selection.outcome import Fate, Outcome
from dn50_jax.data.selection.stages import check, select

__all__ = ["Fate", "Outcome", "check", "select"]
