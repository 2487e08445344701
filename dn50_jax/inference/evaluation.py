"""Scores denoisers on a set of clean pictures."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dn50_jax.console import log, printable, progress_bar
from dn50_jax.errors import UserError
from dn50_jax.inference.overlapped import one_ahead
from dn50_jax.inference.pairing import Pair
from dn50_jax.inference.protocols import Protocol
from dn50_jax.metrics import SSIM_WINDOW, psnr, ssim
from dn50_jax.pixels import from_unit

if TYPE_CHECKING:
    from dn50_jax.inference.denoiser import Denoiser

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
        # A score over part of a set would mislead, so every file is read before the long work.
        with ThreadPoolExecutor() as threads:
            list(threads.map(self._check, self.pairs))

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


def evaluate(benchmark: Benchmark, denoiser: "Denoiser", label: str) -> Outcome:
    warned: set[str] = set()

    def denoised() -> Iterator[tuple[Any, ...]]:
        for pair, reading in one_ahead(benchmark.read, benchmark.pairs):
            clean, noisy = reading.result()
            started = time.perf_counter()
            result = denoiser.run(noisy, benchmark.told_sigma)
            for warning in set(result.warnings) - warned:
                log.warning("%s: %s", pair.name, warning)
                warned.add(warning)
            yield (
                pair.name,
                clean,
                noisy,
                result.pixels,
                result.sigma,
                time.perf_counter() - started,
            )

    def score(finished: tuple[Any, ...]) -> Sample:
        name, clean, noisy, output, sigma, seconds = finished
        output, border = _as_bytes(output), benchmark.protocol.border
        values = psnr(output, clean, border=border), ssim(output, clean, border=border)
        result = Score(name, *values, psnr(noisy, clean, border=border), sigma, seconds)
        return Sample(result, _as_bytes(_middle(noisy)), _middle(output))

    scores: list[Score] = []
    extremes: list[Sample] = []
    with progress_bar() as bar:
        task = bar.add_task(printable(label), total=len(benchmark.pairs))
        for _, scoring in one_ahead(score, denoised()):
            ranked = sorted([*extremes, scoring.result()], key=lambda sample: sample.score.psnr)
            extremes = [ranked[-1], ranked[0]]
            scores.append(scoring.result().score)
            bar.advance(task)
    return Outcome(label, denoiser.describe(), scores, *extremes)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return from_unit(pixels.astype(np.float32), np.dtype(np.uint8))


def _middle(pixels: np.ndarray) -> np.ndarray:
    top, left = (max(0, side - SAMPLE_SIDE) // 2 for side in pixels.shape[:2])
    return pixels[top : top + SAMPLE_SIDE, left : left + SAMPLE_SIDE].copy()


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
