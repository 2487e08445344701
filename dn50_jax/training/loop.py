"""Takes one run from its start, or its last checkpoint, to its last step."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import grain
import jax
from clu import parameter_overview

from dn50_jax import hosts
from dn50_jax.console import console, log, progress_bar
from dn50_jax.data.pipeline import Batch, batches
from dn50_jax.data.sources import by_lot
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.layers.blueprint import take_apart
from dn50_jax.plan import TrainedFor
from dn50_jax.recipe import Run
from dn50_jax.sharding import copy_to_all, fetch, own_places, split_batch
from dn50_jax.training.checkpoints import Best, Checkpoints
from dn50_jax.training.curation import curated_pools
from dn50_jax.training.job import Job
from dn50_jax.training.journal import Journal
from dn50_jax.training.losses.perceptual import load_classifier
from dn50_jax.training.step import State, Stepper
from dn50_jax.training.stopping import Stopped
from dn50_jax.training.validation import Validator
from dn50_jax.training.window import Window
from dn50_jax.weights.file_format import Trained, Weights, save_weights

MAX_SKIPPED_IN_A_ROW = 20
VALIDATION_SIDE = 256
# The images whose noise is taken to span that of all noisy data.
SIGMA_SAMPLES = 32


class Loop:
    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run, config = job, run, job.config(run)
        self.stepper = Stepper(run, config.declare(), job.mesh)
        self.pools, self.seed, self.best = curated_pools(job, run), job.seed(run), Best()
        self.best_weights = job.folder(run.name) / "best.safetensors"
        perceptual = {loss.kind for loss in run.losses if loss.is_perceptual}
        self.classifiers = copy_to_all({k: load_classifier(k) for k in perceptual}, job.mesh)
        patch = run.phases[-1].patch if config.pools_globally else VALIDATION_SIDE
        crops = job.reader.center_crops(job.catalog.held_out(run.data), min(patch, VALIDATION_SIDE))
        self.validator = (
            None if crops is None else Validator(crops, run.noise, self.stepper.inference, job.mesh)
        )

    def train(self) -> None:
        job, run = self.job, self.run
        with contextlib.closing(Checkpoints(job.folder(run.name) / "checkpoints")) as checkpoints:
            step = checkpoints.latest_step or 0
            state = self._resume(checkpoints) if step else self._begin()
            if not self._is_done_early(step):
                with contextlib.closing(Journal(job.workdir, run.name, step)) as journal:
                    state = self._advance(state, step, checkpoints, journal)
        final = job.final_weights(run.name)
        if self.best.psnr is not None and run.may_stop_early:
            hosts.on_leader(lambda: write_atomically(final, self.best_weights.read_bytes()))
        else:
            self._export(state, final)

    def _begin(self) -> State:
        parameters = take_apart(self.job.starting_network(self.run))[1]
        overview = parameter_overview.get_parameter_overview(parameters, include_stats=False)
        path = self.job.folder(self.run.name) / "parameters.txt"
        hosts.on_leader(lambda: write_atomically(path, overview.encode()))
        return self.stepper.start(parameters, self.seed)

    def _resume(self, checkpoints: Checkpoints) -> State:
        log.info("run %s: resuming at step %s", self.run.name, checkpoints.latest_step)
        state, self.best = checkpoints.restore(self.stepper.shapes, self.stepper.layout)
        return state

    def _advance(
        self, state: State, step: int, checkpoints: Checkpoints, journal: Journal
    ) -> State:
        recipe, run, window = self.job.recipe, self.run, Window()
        with progress_bar() as bar:
            task = bar.add_task(run.name, total=run.steps, completed=step)
            for batch in window.timing(self._batches(step)):
                controls = self.stepper.controls(self.seed, step)
                state, metrics = self.stepper.step(
                    state, split_batch(batch, self.job.mesh), controls, self.classifiers
                )
                window.add(metrics)
                step += 1
                bar.advance(task)

                is_last, must_stop = step == run.steps, self.job.must_stop()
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
                    checkpoints.save(step, state, self.best)
                if must_stop:
                    raise Stopped(f"run {run.name} saved at step {step}")
                if self._is_done_early(step):
                    log.info("run %s: stops early, at step %d", run.name, step)
                    break
        return state

    def _batches(self, first_step: int) -> Iterator[Batch]:
        run, job = self.run, self.job
        starts = itertools.accumulate((phase.steps for phase in run.phases), initial=0)
        # On a CPU the step itself needs the cores.
        threads = 1 if jax.default_backend() == "cpu" else 16
        options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=4 * threads)
        for index, (phase, start) in enumerate(zip(run.phases, starts, strict=False)):
            if first_step < start + phase.steps:
                seed, places = (self.seed, index), own_places(phase.batch, job.mesh)
                dataset = batches(self.pools, phase, run.data.augment, seed, job.reader, places)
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
        score, picture = self.validator(state.result)
        journal.show(step, picture)
        if self.best.psnr is None or score > self.best.psnr:
            self.best = Best(score, step)
            self._export(state, self.best_weights)
        return {"validation_psnr": score}

    def _is_done_early(self, step: int) -> bool:
        patience, target = self.run.patience, self.run.target_psnr
        if self.best.psnr is None or step % self.job.recipe.validate_every:
            return False
        has_stalled = patience is not None and step - self.best.step >= max(
            1, patience * self.run.steps
        )
        return has_stalled or (target is not None and self.best.psnr >= target)

    def _announce(self, step: int, values: dict[str, float]) -> None:
        score = values.get("validation_psnr")
        # A terminal has the progress bar instead.
        if score is not None or not console.is_terminal:
            suffix = "" if score is None else f", validation {score:.2f} dB"
            position = f"run {self.run.name}: step {step:,} of {self.run.steps:,}"
            log.info("%s, loss %.4g%s", position, values["loss"], suffix)

    def _export(self, state: State, path: Path) -> None:
        network = self.stepper.inference.bind(fetch(state.result, self.job.mesh))
        hosts.on_leader(
            lambda: save_weights(Weights.single(Trained(network, self._trained_for)), path)
        )

    @functools.cached_property
    def _trained_for(self) -> TrainedFor:
        noise, patch = self.run.noise, self.run.phases[-1].patch
        if self.run.data.holds != "clean":
            sample = by_lot([image for pool in self.pools for image in pool.images])[:SIGMA_SAMPLES]
            sigmas, has_grey = self.job.reader.own_noise(sample)
            return TrainedFor((min(sigmas), max(sigmas)), True, has_grey, patch)
        sigmas = [noise.sigma] * (noise.varied < 1) + [*noise.sigma_range] * (noise.varied > 0)
        sigma_range = self.stepper.objective.sigma_range or (min(sigmas), max(sigmas))
        return TrainedFor(sigma_range, noise.clipped, noise.grey > 0, patch)
