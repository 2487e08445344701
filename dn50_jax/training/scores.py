"""A run's validation scores, which decide whether its best or last weights are the result."""

import dataclasses
from typing import Self

from dn50_jax.plain_data import record

# The last weights are the result unless they are more than this many dB below the best.
TOLERANCE = 0.2
# A fall of this many dB from the best is a collapse. A high learning rate alone causes less.
COLLAPSE = 2.0


@record
class Scores:
    """Validation PSNRs in dB. Each is None until it is known."""

    # The score of the starting weights, for a run that has any.
    start_psnr: float | None = None
    best_psnr: float | None = None
    best_step: int = 0
    latest_psnr: float | None = None

    def is_beaten_by(self, psnr: float) -> bool:
        return self.best_psnr is None or psnr > self.best_psnr

    def after(self, step: int, psnr: float) -> Self:
        best = {"best_psnr": psnr, "best_step": step} if self.is_beaten_by(psnr) else {}
        start = psnr if step == 0 else self.start_psnr
        return dataclasses.replace(self, start_psnr=start, latest_psnr=psnr, **best)  # type: ignore[arg-type]

    @property
    def has_collapsed(self) -> bool:
        return self._is_below(self.best_psnr, COLLAPSE)

    @property
    def has_fallen(self) -> bool:
        """Whether the best weights should be preferred to the latest."""
        return self._is_below(self.best_psnr, TOLERANCE) or self._is_below(self.start_psnr, 0)

    def _is_below(self, earlier: float | None, margin: float) -> bool:
        if earlier is None or self.latest_psnr is None:
            return False
        return self.latest_psnr < earlier - margin
