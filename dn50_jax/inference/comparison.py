"""Scores every combination of test set, noise level and method."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.inference.benchmark import Benchmark
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.evaluation import Outcome, score_denoiser, score_results
from dn50_jax.inference.pairing import Pair, pair_files
from dn50_jax.inference.protocols import Protocol
from dn50_jax.noise import check_sigma


class Column(NamedTuple):
    benchmark: Benchmark
    # For each folder of another program's results, the result file for each pair.
    results: dict[str, dict[Pair, Path]]


class Comparison(NamedTuple):
    columns: list[Column]
    unpaired: list[Path]


def plan_comparison(
    sets: Sequence[Path],
    sigmas: Sequence[float | None],
    protocol: Protocol,
    noisy: str | None,
    results: Sequence[str],
    *,
    seed: int,
    blind: bool,
) -> Comparison:
    """Finds and checks every file.

    The `noisy` and `results` paths may hold `{set}` and `{sigma}`.
    """
    named, levels = _name_sets(sets), list(dict.fromkeys(map(check_sigma, sigmas)))
    for folder in filter(None, (noisy, *results)):
        for field, values in (("{set}", named), ("{sigma}", levels)):
            if len(values) > 1 and field not in folder:
                raise UserError(
                    f"{folder} cannot serve {len(values)} values of {field}; "
                    f"write {field} in its path where the folders differ"
                )
    columns, unpaired = [], []
    for (name, clean), sigma in itertools.product(named.items(), levels):
        pairs, strays = pair_files(clean, _fill(noisy, name, sigma) if noisy else None, protocol)
        benchmark = Benchmark(name, clean, pairs, protocol, sigma, seed, blind).checked()
        found = {folder: benchmark.find_results(_fill(folder, name, sigma)) for folder in results}
        columns.append(Column(benchmark, found))
        unpaired += [path for path in strays if path not in unpaired]
    for path in unpaired:
        log.warning("%s has no partner, and is not scored", path)
    return Comparison(columns, unpaired)


def compare(column: Column, denoisers: Mapping[str, Denoiser], *, timed: bool) -> Iterator[Outcome]:
    for method, denoiser in denoisers.items():
        yield score_denoiser(column.benchmark, denoiser, method, timed=timed)
    for method, files in column.results.items():
        yield score_results(column.benchmark, files, method)


def _name_sets(sets: Sequence[Path]) -> dict[str, Path]:
    """Names each set by the last path component that sets it apart, as CC15 in CC15/clean."""
    whole = {Path(os.path.abspath(path)): path for path in sets}
    for depth in range(1, min(len(path.parts) for path in whole)):
        if len(named := {path.parts[-depth]: given for path, given in whole.items()}) == len(whole):
            return named
    return {str(given): given for given in whole.values()}


def _fill(folder: str, name: str, sigma: float | None) -> Path:
    if sigma is not None:
        folder = folder.replace("{sigma}", f"{sigma:g}")
    elif "{sigma}" in folder:
        raise UserError(f"{folder} needs --sigma")
    return Path(folder.replace("{set}", name))
