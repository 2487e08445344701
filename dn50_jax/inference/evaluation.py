"""Scores denoisers on a set of clean pictures."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dn50_jax import hosts
from dn50_jax.console import log, printable, progress_bar
from dn50_jax.errors import UserError
from dn50_jax.inference.overlapped import one_ahead
from dn50_jax.inference.pairing import Pair
from dn50_jax.inference.protocols import Protocol
from dn50_jax.metrics import SSIM_WINDOW, psnr, ssim
from dn50_jax.pixels import middle, to_8_bits

if TYPE_CHECKING:
    from dn50_jax.inference.denoiser import Denoiser, Result

SAMPLE_SIDE = 512


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """The pictures and their noise."""

    pairs: Sequence[Pair]
    protocol: Protocol
    # None when the noisy files' σ is not known.
    sigma: float | None
    seed: int
    # Whether the denoiser must estimate σ although it is known.
    blind: bool = False

    def __post_init__(self) -> None:
        if len(set(map(tuple, hosts.gather([pair.name for pair in self.pairs])))) > 1:
            raise UserError("the hosts have different pictures; give them all the same")
        # A score over part of a set would mislead, so every file is read before the long work.
        with ThreadPoolExecutor() as threads:
            hosts.together(lambda: list(threads.map(self._check, hosts.own_share(self.pairs))))

    def _check(self, pair: Pair) -> None:
        clean, smallest = self.protocol.read(pair.clean), SSIM_WINDOW + 2 * self.protocol.border
        if min(clean.shape[:2]) < smallest:
            smallest += -smallest % self.protocol.multiple
            raise UserError(f"{pair.clean} is too small to score; it needs {smallest} a side")
        if pair.noisy and self.protocol.read(pair.noisy).shape[:2] != clean.shape[:2]:
            raise UserError(f"{pair.noisy} and {pair.clean} differ in size; check the folders")

    @property
    def told_sigma(self) -> float | None:
        return None if self.blind else self.sigma

    def __str__(self) -> str:
        kind = "clipped and rounded" if self.protocol.clipped else "unclipped"
        noise = "noise from files" if self.pairs[0].noisy else f"{kind} noise, seed {self.seed}"
        level = "σ" if self.sigma is None else f"σ = {self.sigma:g},"
        told = "estimated by" if self.told_sigma is None else "given to"
        return f"{self.protocol}; {noise}; {level} {told} the denoiser; {len(self.pairs)} images"

    def read(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        clean = self.protocol.read(pair.clean)
        if pair.noisy is None:
            return clean, self.protocol.corrupt(clean, pair.clean, self.sigma or 0, self.seed)
        noisy = self.protocol.read(pair.noisy)
        clean, noisy = np.broadcast_arrays(clean, noisy)
        return clean, noisy


class Score(NamedTuple):
    name: str
    psnr: float
    ssim: float
    noisy_psnr: float
    sigma: float
    seconds: float


class Sample(NamedTuple):
    """The middle of one picture, to look at."""

    score: Score
    noisy: np.ndarray
    denoised: np.ndarray


@dataclasses.dataclass(frozen=True)
class Outcome:
    weights: str
    settings: str
    scores: list[Score]
    best: Sample
    worst: Sample

    def mean(self, field: str) -> float:
        return statistics.fmean(getattr(score, field) for score in self.scores)


class _Denoised(NamedTuple):
    name: str
    clean: np.ndarray
    noisy: np.ndarray
    result: "Result"
    seconds: float


def evaluate(benchmark: Benchmark, denoiser: "Denoiser", label: str) -> Outcome:
    """Each host scores its own share of the pictures, and all get the whole outcome."""
    own, extremes = hosts.together(lambda: _score_share(benchmark, denoiser, label))
    scores = [Score(*fields) for fields in hosts.gather_shares(own)]

    def sample(index: int) -> Sample:
        """One that another host scored is denoised again, to be shown."""
        kept = (sample for sample in extremes if sample.score.name == scores[index].name)
        found = next(kept, None) or next(_samples(benchmark, denoiser, [benchmark.pairs[index]]))
        return found._replace(score=scores[index])

    ranking = sorted(range(len(scores)), key=lambda index: scores[index].psnr)
    return Outcome(label, denoiser.describe(), scores, sample(ranking[-1]), sample(ranking[0]))


def _score_share(
    benchmark: Benchmark, denoiser: "Denoiser", label: str
) -> tuple[list[Score], list[Sample]]:
    pairs = hosts.own_share(benchmark.pairs)
    scores: list[Score] = []
    extremes: list[Sample] = []
    with progress_bar() as bar:
        samples = _samples(benchmark, denoiser, pairs)
        for sample in bar.track(samples, len(pairs), description=printable(label)):
            ranked = sorted([*extremes, sample], key=lambda sample: sample.score.psnr)
            extremes = [ranked[0], ranked[-1]]
            scores.append(sample.score)
    return scores, extremes


def _samples(benchmark: Benchmark, denoiser: "Denoiser", pairs: Sequence[Pair]) -> Iterator[Sample]:
    """Reads one picture, and scores another, while a third is denoised."""
    warned: set[str] = set()

    def denoised() -> Iterator[_Denoised]:
        for pair, reading in one_ahead(benchmark.read, pairs):
            clean, noisy = reading.result()
            started = time.perf_counter()
            result = denoiser.run(noisy, benchmark.told_sigma)
            for warning in set(result.warnings) - warned:
                log.warning("%s: %s", pair.name, warning)
                warned.add(warning)
            yield _Denoised(pair.name, clean, noisy, result, time.perf_counter() - started)

    def score(finished: _Denoised) -> Sample:
        name, clean, noisy, result, seconds = finished
        output, border = to_8_bits(result.pixels), benchmark.protocol.border
        values = psnr(output, clean, border=border), ssim(output, clean, border=border)
        scored = Score(name, *values, psnr(noisy, clean, border=border), result.sigma, seconds)
        return Sample(scored, to_8_bits(middle(noisy, SAMPLE_SIDE)), middle(output, SAMPLE_SIDE))

    return (scoring.result() for _, scoring in one_ahead(score, denoised()))


def summary(benchmark: Benchmark, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Everything, for JSON. That has no infinity, so the PSNR of a perfect result is null."""

    def finite(values: dict[str, Any]) -> dict[str, Any]:
        return {name: None if value == math.inf else value for name, value in values.items()}

    return {
        "protocol": benchmark.protocol.name,
        "sigma": benchmark.sigma,
        "seed": None if benchmark.pairs[0].noisy else benchmark.seed,
        "description": str(benchmark),
        "models": [
            {
                "weights": outcome.weights,
                "settings": outcome.settings,
                **finite({field: outcome.mean(field) for field in ("psnr", "ssim", "noisy_psnr")}),
                "images": [finite(score._asdict()) for score in outcome.scores],
            }
            for outcome in outcomes
        ],
    }
