"""Takes one run from its start, or its last checkpoint, to its last step."""

import contextlib
import itertools
import math
from collections.abc import Iterator

from clu import parameter_overview

from dn50_jax import hosts
from dn50_jax.console import log, progress_bar
from dn50_jax.data.pipeline import Batch, load_batches
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.recipe import Run
from dn50_jax.sharding import copy_to_all, own_places, split_batch
from dn50_jax.training.checkpoints import Checkpoints, Notes
from dn50_jax.training.curation import curated_pools
from dn50_jax.training.interval import Interval
from dn50_jax.training.job import Job
from dn50_jax.training.journal import Journal
from dn50_jax.training.losses.perceptual import load_classifier
from dn50_jax.training.parameters import by_name
from dn50_jax.training.profiling import profiled
from dn50_jax.training.results import Results
from dn50_jax.training.status import Status
from dn50_jax.training.step import State
from dn50_jax.training.stopping import Stopped

MAX_SKIPPED_IN_A_ROW = 20


class Loop:
    def __init__(self, job: Job, run: Run) -> None:
        self.job, self.run = job, run
        self.stepper = job.steppers[run.name]
        self.pools, self.seed = curated_pools(job, run), job.seed(run)
        perceptual = {loss.kind for loss in run.losses if loss.is_perceptual}
        self.classifiers = copy_to_all({k: load_classifier(k) for k in perceptual}, job.mesh)

    def train(self) -> None:
        job, run = self.job, self.run
        checkpoints = Checkpoints(job.folder(run.name) / "checkpoints", job.recipe.keep_checkpoints)
        step, state, notes = self._begin_or_resume(checkpoints)
        self.results = Results(job, run, self.stepper, self.pools, notes)
        if notes and notes.format_version == 1:
            self.results.recover_scores(step, state.result)
        journal = Journal(job.workdir, run.name, step)
        with contextlib.closing(checkpoints), contextlib.closing(journal):
            if step == 0 and run.start and (values := self._validate(state, step, journal)):
                # There is no loss at step 0, but readers of metrics.jsonl expect one on every line.
                journal.write(step, {"loss": math.nan} | values)
                log.info("run %s: step 0, validation %.2f dB", run.name, *values.values())
            if not self._is_done_early(step):
                state = self._advance(state, step, checkpoints, journal)
        self.results.hand_back(state.result)

    def _begin_or_resume(self, checkpoints: Checkpoints) -> tuple[int, State, Notes | None]:
        if checkpoint := checkpoints.recover():
            log.info("run %s: resuming at step %s", self.run.name, checkpoint.step)
            state = checkpoint.state(self.stepper.shapes, self.stepper.layout)
            return checkpoint.step, state, checkpoint.notes
        parameters = by_name(self.job.starting_network(self.run))
        overview = parameter_overview.get_parameter_overview(parameters, include_stats=False)
        path = self.job.folder(self.run.name) / "parameters.txt"
        hosts.on_leader(lambda: write_atomically(path, overview.encode()))
        return 0, self.stepper.start(parameters, self.seed), None

    def _advance(
        self, state: State, step: int, checkpoints: Checkpoints, journal: Journal
    ) -> State:
        recipe, run, interval = self.job.recipe, self.run, Interval()
        source = interval.timing(self._batches(step))
        source = profiled(source, recipe.profile_steps, run.steps - step, journal.boards)
        with progress_bar() as bar, contextlib.closing(source):
            status = Status(run, step, bar)
            for batch in source:
                controls = self.stepper.controls(self.seed, step, self.results.corrects_clipping)
                state, metrics = self.stepper.step(
                    state, split_batch(batch, self.job.mesh), controls, self.classifiers
                )
                interval.add(metrics)
                step += 1
                status.advance(step)

                is_last, must_stop = step == run.steps, self.job.must_stop()
                validates = is_last or step % recipe.validate_every == 0
                saves = is_last or must_stop or step % recipe.checkpoint_every == 0
                if validates or saves or step % recipe.log_every == 0:
                    self._check_finite(state, step)
                    values = interval.summarize() | {"learning_rate": float(controls.rate)}
                    values["skipped_steps"] = int(state.skipped)
                    if validates:
                        values |= self._validate(state, step, journal)
                    journal.write(step, values)
                    status.report(step, values)
                if saves:
                    checkpoints.save(step, state, self.results.notes)
                if must_stop:
                    raise Stopped(f"run {run.name} saved at step {step}")
                if self._is_done_early(step):
                    log.info("run %s: stops early, at step %d", run.name, step)
                    break
        return state

    def _batches(self, first_step: int) -> Iterator[Batch]:
        run, job = self.run, self.job
        starts = itertools.accumulate((phase.steps for phase in run.phases), initial=0)
        for index, (phase, start) in enumerate(zip(run.phases, starts, strict=False)):
            if first_step < start + phase.steps:
                seed, places = (self.seed, index), own_places(phase.batch, job.mesh)
                done = max(0, first_step - start)
                yield from load_batches(
                    self.pools, phase, run.data.augment, seed, job.reader, places, done
                )

    def _check_finite(self, state: State, step: int) -> None:
        if (count := int(state.skipped_in_a_row)) >= min(MAX_SKIPPED_IN_A_ROW, self.run.steps):
            raise UserError(
                f"run {self.run.name}: {count} steps in a row gave NaN or infinity, up to step "
                f"{step}; in a new --workdir, try a lower --config.rate, with --config.start "
                "at this run's best.safetensors if it has one"
            )

    def _validate(self, state: State, step: int, journal: Journal) -> dict[str, float]:
        if not (validated := self.results.validate(step, state.result)):
            return {}
        score, picture = validated
        journal.show(step, picture)
        return {"validation_psnr": score}

    def _is_done_early(self, step: int) -> bool:
        patience, target, scores = self.run.patience, self.run.target_psnr, self.results.scores
        if scores.best_psnr is None or step % self.job.recipe.validate_every:
            return False
        steps_since_best = step - scores.best_step
        has_stalled = patience is not None and steps_since_best >= max(1, patience * self.run.steps)
        return has_stalled or (target is not None and scores.best_psnr >= target)
