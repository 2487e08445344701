"""The line that says which noise a file had, and how much of it was removed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dn50_jax.inference.denoiser import Result


class Summary(NamedTuple):
    """What is reported about one picture, without its pixels."""

    kind: str
    sigma: float
    # The RMS of what was removed, in the samples' own unit.
    removed: float
    dtype: np.dtype
    warnings: list[str]

    @classmethod
    def of(cls, result: Result) -> Summary:
        removed = result.removed * result.unit
        return cls(result.kind, result.sigma, removed, result.pixels.dtype, result.warnings)


def describe(summaries: Sequence[Summary], *, is_sigma_given: bool, is_copied: bool) -> str:
    """The line for one file, with a clause for each kind of noise among its planes."""
    clauses = []
    for kind, dtype in dict.fromkeys((each.kind, each.dtype) for each in summaries):
        group = [each for each in summaries if (each.kind, each.dtype) == (kind, dtype)]
        sigma = _span(each.sigma for each in group)
        clause = {
            "white": f"white noise of σ = {sigma} ({'given' if is_sigma_given else 'estimated'})",
            "real": "real noise, as from a camera or microscope",
            "none": "no noise found",
        }[kind]
        if summaries[1:]:
            clause += f"{',' * (kind == 'real')} in {len(group)} of {len(summaries)} planes"
        if kind != "none":
            amount = f"{_span(each.removed for each in group)} {_unit(dtype)}"
            clause += ", too little to remove" if is_copied else f", removed {amount}"
        clauses.append(clause)
    if is_copied:
        clauses.append("the file is copied as it is")
    return "; ".join(clauses)


def _unit(dtype: np.dtype) -> str:
    has_white = dtype.kind in "iu" and dtype.itemsize <= 2
    return f"levels of {256**dtype.itemsize - 1}" if has_white else "in the file's unit"


def _span(figures: Iterable[float]) -> str:
    ordered = sorted(figures)
    return " to ".join(dict.fromkeys(map(_rounded, (ordered[0], ordered[-1]))))


def _rounded(figure: float) -> str:
    if 0 < figure < 1:
        return f"{figure:.2g}"
    return f"{figure:.1f}" if figure < 100 else f"{figure:.0f}"
