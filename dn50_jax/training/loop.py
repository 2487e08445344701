"""Takes one run from its start, or its last checkpoint, to its last step."""

import contextlib
import dataclasses
import itertools
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import grain
import jax
import numpy as np
from clu import parameter_overview
from jax.sharding import Mesh

from dn50_jax.console import console, log, progress_bar
from dn50_jax.data.pipeline import ImageCache, batches, center_crops
from dn50_jax.data.sources import Catalog
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.layers.blueprint import take_apart
from dn50_jax.models import Network
from dn50_jax.plan import TrainedFor
from dn50_jax.recipe import Recipe, Run
from dn50_jax.sharding import split_batch
from dn50_jax.training.checkpoints import Checkpoints
from dn50_jax.training.journal import Journal
from dn50_jax.training.objectives import Metrics
from dn50_jax.training.preflight import config_of
from dn50_jax.training.step import State, Stepper
from dn50_jax.training.validation import Validator
from dn50_jax.weights.file_format import Trained, Weights, save_weights
from dn50_jax.weights.loading import load_weights
from dn50_jax.weights.state_dict import with_config

MAX_SKIPPED_IN_A_ROW = 20
VALIDATION_SIDE = 256


class Stopped(Exception):
    """Training was asked to stop, and has saved."""


@dataclasses.dataclass(frozen=True)
class Job:
    """What all the runs of a recipe share."""

    recipe: Recipe
    catalog: Catalog
    workdir: Path
    mesh: Mesh
    stop: threading.Event
    cache: ImageCache = dataclasses.field(default_factory=ImageCache)

    def folder(self, run_name: str) -> Path:
        return self.workdir / "runs" / run_name

    def final_weights(self, run_name: str) -> Path:
        return self.folder(run_name) / "final.safetensors"

    def load(self, name: str) -> Trained:
        """The result of a run, or weights from elsewhere."""
        is_run = any(run.name == name for run in self.recipe.runs)
        source = self.final_weights(name) if is_run else self.recipe.weights_of(name)
        return load_weights(source).only(name)


class Loop:
    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run, self.config = job, run, config_of(run)
        self.stepper = Stepper(run, self.config.declare(), job.mesh)
        self.seed = zlib.crc32(f"{job.recipe.seed} {run.name}".encode())
        self.best_psnr: float | None = None
        patch = run.phases[-1].patch if self.config.pools_globally else VALIDATION_SIDE
        crops = center_crops(job.catalog.validation, min(patch, VALIDATION_SIDE), job.cache)
        self.validator = (
            None if crops is None else Validator(crops, run.noise, self.stepper.inference, job.mesh)
        )

    def train(self) -> None:
        job, run = self.job, self.run
        with contextlib.closing(Checkpoints(job.folder(run.name) / "checkpoints")) as checkpoints:
            step = checkpoints.latest_step or 0
            state = self._resume(checkpoints) if step else self._begin()
            with contextlib.closing(Journal(job.workdir, run.name, step)) as journal:
                state = self._advance(state, step, checkpoints, journal)
        self._export(state, job.final_weights(run.name))

    def _begin(self) -> State:
        if (start := self.run.start) is None:
            network = self.config.build(self.seed)
        else:
            network = with_config(self.job.load(start).network, self.config)
        _, parameters = take_apart(network)
        overview = parameter_overview.get_parameter_overview(parameters, include_stats=False)
        write_atomically(self.job.folder(self.run.name) / "parameters.txt", overview.encode())
        return self.stepper.start(parameters)

    def _resume(self, checkpoints: Checkpoints) -> State:
        log.info("run %s: resuming at step %s", self.run.name, checkpoints.latest_step)
        shapes = jax.eval_shape(self.stepper.new_state, take_apart(self.config.declare())[1])
        state, self.best_psnr = checkpoints.restore(shapes, self.job.mesh)
        return state

    def _advance(
        self, state: State, step: int, checkpoints: Checkpoints, journal: Journal
    ) -> State:
        recipe, run = self.job.recipe, self.run
        window = _Window()
        with progress_bar() as bar:
            task = bar.add_task(run.name, total=run.steps, completed=step)
            for patches in window.timing(self._batches(step)):
                controls = self.stepper.controls(self.seed, step)
                state, metrics = self.stepper.step(
                    state, split_batch(patches, self.job.mesh), controls
                )
                window.add(metrics)
                step += 1
                bar.advance(task)

                is_last, must_stop = step == run.steps, self.job.stop.is_set()
                validates = is_last or step % recipe.validate_every == 0
                saves = is_last or must_stop or step % recipe.checkpoint_every == 0
                if validates or saves or step % recipe.log_every == 0:
                    self._check_finite(state, step)
                    values = window.summarize() | {"learning_rate": float(controls.rate)}
                    values["skipped_steps"] = int(state.skipped)
                    if validates:
                        values |= self._validate(state, step, journal)
                    journal.write(step, values)
                    self._announce(step, values)
                if saves:
                    checkpoints.save(step, state, self.best_psnr)
                if must_stop:
                    raise Stopped(f"run {run.name} saved at step {step}")
        return state

    def _batches(self, first_step: int) -> Iterator[np.ndarray]:
        run, job = self.run, self.job
        pools = job.catalog.pools(run.data)
        starts = itertools.accumulate((phase.steps for phase in run.phases), initial=0)
        # On a CPU the step itself needs the cores.
        threads = 1 if jax.default_backend() == "cpu" else 16
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=4 * threads)
        for index, (phase, start) in enumerate(zip(run.phases, starts, strict=False)):
            if first_step < start + phase.steps:
                dataset = batches(pools, phase, run.data.augment, (self.seed, index), job.cache)
                remaining = dataset[max(0, first_step - start) :].to_iter_dataset(options)
                with contextlib.closing(iter(remaining)) as iterator:
                    yield from iterator

    def _check_finite(self, state: State, step: int) -> None:
        if (count := int(state.skipped_in_a_row)) >= min(MAX_SKIPPED_IN_A_ROW, self.run.steps):
            raise UserError(
                f"run {self.run.name}: {count} steps in a row gave NaN or infinity, up to step "
                f"{step}; in a new --workdir, try a lower --config.rate, with --config.start "
                "at this run's best.safetensors if it has one"
            )

    def _validate(self, state: State, step: int, journal: Journal) -> dict[str, float]:
        if self.validator is None:
            return {}
        score, picture = self.validator(Stepper.result(state))
        journal.show(step, picture)
        if self.best_psnr is None or score > self.best_psnr:
            self.best_psnr = score
            self._export(state, self.job.folder(self.run.name) / "best.safetensors")
        return {"validation_psnr": score}

    def _announce(self, step: int, values: dict[str, float]) -> None:
        score = values.get("validation_psnr")
        # A terminal has the progress bar instead.
        if score is not None or not console.is_terminal:
            suffix = "" if score is None else f", validation {score:.2f} dB"
            position = f"run {self.run.name}: step {step:,} of {self.run.steps:,}"
            log.info("%s, loss %.4g%s", position, values["loss"], suffix)

    def _export(self, state: State, path: Path) -> None:
        noise = self.run.noise
        sigmas = [noise.sigma] * (noise.varied < 1) + [*noise.sigma_range] * (noise.varied > 0)
        patch = self.run.phases[-1].patch
        trained_for = TrainedFor((min(sigmas), max(sigmas)), noise.clipped, noise.grey > 0, patch)
        network: Network = self.stepper.inference.bind(Stepper.result(state))
        save_weights(Weights.single(Trained(network, trained_for)), path)


class _Window:
    """The metrics and timings of the steps since the last logged one."""

    def __init__(self) -> None:
        self._metrics: list[Metrics] = []
        self._started, self._waited = time.perf_counter(), 0.0

    def timing(self, source: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        asked = time.perf_counter()
        for batch in source:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, metrics: Metrics) -> None:
        # The host stays just one step ahead, so that a request to stop is met promptly.
        jax.block_until_ready(self._metrics[-1:])
        self._metrics.append(metrics)

    def summarize(self) -> dict[str, float]:
        steps, now = jax.device_get(self._metrics), time.perf_counter()
        means = {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}
        elapsed = now - self._started
        timings = {"steps_per_second": len(steps) / elapsed, "data_wait": self._waited / elapsed}
        self._metrics, self._started, self._waited = [], now, 0.0
        return means | timings
