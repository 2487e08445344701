"""The clipping correction, for networks that were trained on unclipped noise.

A file's noise is clipped at black and white, which such a network has never seen. The correction
moves those samples back outside [0, 1]. It works in NumPy or JAX, with white at 1.
"""

from typing import Any

from dn50_jax.plan import TrainedFor

# The mean distance, in units of σ, by which a clipped sample had overshot black or white.
CLIPPED_TAIL = 0.65
# Some devices divide inexactly, so that 255 / 255 is not quite 1.
WHITE_TOLERANCE = 1e-6


def undo_clipping(x: Any, sigma: Any) -> Any:
    """Moves black and white samples to where, on average, they were before they were clipped."""
    is_white, is_black = abs(x - 1) <= WHITE_TOLERANCE, x == 0
    return x + CLIPPED_TAIL * sigma / 255 * (is_white.astype(x.dtype) - is_black)


def as_trained(x: Any, sigma: Any, trained_for: TrainedFor) -> Any:
    """Makes the noise like that of training: clipped, or with its clipping undone."""
    return undo_clipping(x, sigma) if trained_for.needs_clipping_correction else x.clip(0, 1)
