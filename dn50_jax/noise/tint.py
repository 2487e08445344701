"""Finds pictures of one tint, such as a toned print or a single stain, whose noise is grey."""

import numpy as np

from dn50_jax.noise.blocks import Blocks

# The variance that rounding alone leaves off the tint's axis, with some margin.
ROUNDING = (0.5 / 255) ** 2
# The fraction of blocks that must have the tint. The rest may be a mark or a caption.
TINTED_SHARE = 0.8


def find_tint(blocks: Blocks) -> np.ndarray | None:
    """The one colour along which the blocks vary, scaled to a maximum of 1, or None."""
    if blocks.are_too_small or blocks.samples.shape[1] == 1 or not blocks.are_grainy.any():
        return None
    detail = blocks.spectra[blocks.are_grainy, :, 1:]
    scatter = np.einsum("bif,bjf->bij", detail, detail) / detail.shape[2]
    total = np.einsum("bii->b", scatter)
    # Each block has one vote, so that a vivid mark does not pull the tint its way.
    tint = np.linalg.eigh(np.median(scatter / total[:, None, None], 0)).eigenvectors[:, -1]
    beside = total - np.einsum("i,bij,j->b", tint, scatter, tint)
    is_tinted = (beside < 2 * ROUNDING) & (beside < total / 100)
    tint = tint / tint[np.abs(tint).argmax()]
    return tint.clip(0) if is_tinted.mean() >= TINTED_SHARE and tint.min() > -0.01 else None
