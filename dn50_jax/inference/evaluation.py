"""Scores a denoiser, or a folder of someone else's results, on a benchmark."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dn50_jax import hosts
from dn50_jax.console import log, printable, progress_bar
from dn50_jax.errors import UserError
from dn50_jax.inference.benchmark import Benchmark
from dn50_jax.inference.cost import gmac_used, parameters_used, warm_seconds
from dn50_jax.inference.denoiser import Denoiser, Noisy, Result
from dn50_jax.inference.overlapped import one_ahead
from dn50_jax.inference.pairing import Pair
from dn50_jax.inference.protocols import in_type_of, in_unit_of, scoring_range
from dn50_jax.metrics import psnr, ssim
from dn50_jax.pixels import middle, to_8_bits
from dn50_jax.value_range import full_range

SAMPLE_SIDE = 512


class Score(NamedTuple):
    """One picture's scores. The fields with defaults are unknown for another program's results."""

    name: str
    psnr: float
    ssim: float
    noisy_psnr: float | None = None
    sigma: float | None = None
    # The time since the previous result, which includes any compilation.
    seconds: float | None = None
    # The size and the cost of the networks that this picture went through.
    parameters: int | None = None
    gmac: float | None = None


class Sample(NamedTuple):
    """A central crop for the report. `before` is the noisy picture, or else the clean one."""

    score: Score
    before: np.ndarray
    denoised: np.ndarray


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The scores of one method on one benchmark."""

    method: str
    benchmark: Benchmark
    settings: str
    scores: list[Score]
    best: Sample
    worst: Sample
    # The time for the picture of median size, if it was timed.
    warm_seconds: float | None = None

    @property
    def is_from_files(self) -> bool:
        return self.scores[0].noisy_psnr is None

    @property
    def conditions(self) -> str:
        """The conditions of the scores, as text.

        The noise behind another program's results is unknown.
        """
        if self.is_from_files:
            return f"{self.benchmark.protocol}; {self.benchmark.contents}"
        return str(self.benchmark)

    @property
    def parameters(self) -> int | None:
        """The most parameters that any picture used, since pictures may get different networks."""
        return None if self.is_from_files else max(score.parameters or 0 for score in self.scores)

    def mean(self, field: str) -> float | None:
        values = [getattr(score, field) for score in self.scores]
        return None if None in values else statistics.fmean(values)


class _Denoised(NamedTuple):
    name: str
    clean: np.ndarray
    output: np.ndarray
    noisy: np.ndarray | None = None
    result: Result | None = None
    seconds: float | None = None


def score_denoiser(
    benchmark: Benchmark, denoiser: Denoiser, method: str, *, timed: bool
) -> Outcome:
    if all(member.config.channels == 1 for member in denoiser.members.planned):
        benchmark = benchmark.for_grey_networks
    outcome = _score(benchmark, method, lambda pairs: _denoise(benchmark, denoiser, pairs))
    seconds = warm_seconds(denoiser, _read_noisy(benchmark, benchmark.typical)) if timed else None
    return dataclasses.replace(outcome, settings=denoiser.describe(), warm_seconds=seconds)


def score_results(benchmark: Benchmark, results: Mapping[Pair, Path], method: str) -> Outcome:
    def read(pairs: Sequence[Pair]) -> Iterator[_Denoised]:
        return (_Denoised(p.name, *benchmark.read_result(p, results[p])) for p in pairs)

    return _score(benchmark, method, read)


def _score(
    benchmark: Benchmark, method: str, denoise: Callable[[Sequence[Pair]], Iterator[_Denoised]]
) -> Outcome:
    """Each host scores its own share of the pictures, and all get the whole outcome."""

    def samples(pairs: Sequence[Pair]) -> Iterator[Sample]:
        scorings = one_ahead(lambda done: _compare(done, benchmark.protocol.border), denoise(pairs))
        return (scoring.result() for _, scoring in scorings)

    pairs = hosts.own_share(benchmark.pairs)
    own, extremes = hosts.together(lambda: _collect(samples(pairs), len(pairs), method))
    scores = [Score(*fields) for fields in hosts.gather_shares(own)]

    def sample(index: int) -> Sample:
        """The crop of one picture for the report.

        If another host scored it, it is denoised again.
        """
        kept = (sample for sample in extremes if sample.score.name == scores[index].name)
        found = next(kept, None) or next(samples([benchmark.pairs[index]]))
        return found._replace(score=scores[index])

    ranking = sorted(range(len(scores)), key=lambda index: scores[index].psnr)
    best, worst = sample(ranking[-1]), sample(ranking[0])
    return Outcome(method, benchmark, "results from files", scores, best, worst)


def _collect(samples: Iterator[Sample], count: int, label: str) -> tuple[list[Score], list[Sample]]:
    """Returns every score, and the samples of the worst and the best picture."""
    scores: list[Score] = []
    extremes: list[Sample] = []
    with progress_bar() as bar:
        for sample in bar.track(samples, count, description=printable(label)):
            ranked = sorted([*extremes, sample], key=lambda sample: sample.score.psnr)
            extremes = [ranked[0], ranked[-1]]
            scores.append(sample.score)
    return scores, extremes


def _read_noisy(benchmark: Benchmark, pair: Pair) -> Noisy:
    clean, noisy = benchmark.read(pair)
    # Papers and the challenge never stretch 8-bit pictures, however low their contrast.
    as_published = clean.dtype == np.uint8 and benchmark.sigma is not None
    value_range = full_range(noisy.dtype) if as_published else None
    return Noisy(noisy, benchmark.told_sigma, value_range, tag=(pair.name, clean))


def _denoise(
    benchmark: Benchmark, denoiser: Denoiser, pairs: Sequence[Pair]
) -> Iterator[_Denoised]:
    readings = one_ahead(lambda pair: _read_noisy(benchmark, pair), pairs)
    warned: set[str] = set()
    started = time.perf_counter()
    for noisy, result in denoiser.stream(reading.result() for _, reading in readings):
        name, clean = noisy.tag
        if isinstance(result, UserError):
            raise UserError(f"{name}: {result}")
        for warning in set(result.warnings) - warned:
            log.warning("%s: %s", name, warning)
            warned.add(warning)
        seconds, started = time.perf_counter() - started, time.perf_counter()
        yield _Denoised(name, clean, result.pixels, np.asarray(noisy.pixels), result, seconds)


def _compare(done: _Denoised, border: int) -> Sample:
    clean, value_range = done.clean, scoring_range(done.clean)
    output = in_type_of(done.output, clean)
    before = clean if done.noisy is None else in_unit_of(done.noisy, clean)

    def measure(metric: Callable[..., float], pixels: np.ndarray) -> float:
        return metric(pixels, clean, border=border, value_range=value_range)

    def shown(pixels: np.ndarray) -> np.ndarray:
        return to_8_bits(value_range.stretch(middle(pixels, SAMPLE_SIDE)))

    score = Score(done.name, measure(psnr, output), measure(ssim, output))
    if result := done.result:
        score = score._replace(
            noisy_psnr=measure(psnr, before),
            sigma=result.sigma,
            seconds=done.seconds,
            parameters=parameters_used(result),
            gmac=gmac_used(result),
        )
    return Sample(score, shown(before), shown(output))


def by_benchmark(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Groups the outcomes by test set and σ. The groups of one set are adjacent."""
    sets: dict[str, dict[float | None, list[Outcome]]] = {}
    for outcome in outcomes:
        benchmark = outcome.benchmark
        sets.setdefault(benchmark.title, {}).setdefault(benchmark.sigma, []).append(outcome)
    return [group for levels in sets.values() for group in levels.values()]
