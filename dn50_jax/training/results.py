"""Validates a run's weights, keeps the best, and chooses which become the run's result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.data.sources import Pool
from dn50_jax.files import write_atomically
from dn50_jax.noise.own import OwnNoise
from dn50_jax.plan import TrainedFor
from dn50_jax.recipe import Noise, Run
from dn50_jax.sharding import copy_to_all, fetch
from dn50_jax.training.checkpoints import Notes
from dn50_jax.training.job import Job
from dn50_jax.training.parameters import Parameters, by_name
from dn50_jax.training.scores import Scores
from dn50_jax.training.starting import sample_noise
from dn50_jax.training.step import Stepper
from dn50_jax.training.validation import NoisyValidator, Validator, examples, with_noise_like
from dn50_jax.training.workdir import LAST_NAME
from dn50_jax.weights.file_format import Trained, Weights, save_weights
from dn50_jax.weights.loading import load_weights

VALIDATION_SIDE = 256


class Results:
    def __init__(
        self, job: Job, run: Run, stepper: Stepper, pools: Sequence[Pool], notes: Notes | None
    ) -> None:
        """`notes` come from the checkpoint that the run resumes from, if there is one."""
        self._job, self._run, self._network_with = job, run, stepper.network_with
        self._best_weights = job.folder(run.name) / "best.safetensors"
        self._start = job.load(run.start).trained_for if run.start else None
        self.scores = notes.scores if notes else Scores()
        self.corrects_clipping = notes.corrects_clipping if notes else self._should_correct()

        noise, sample = run.noise, []
        if run.data.holds == "clean":
            self._trained_for = _for_added_noise(noise, stepper.objective.sigma_range)
        else:
            sample = sample_noise(pools, job.reader)
            sigmas, has_grey = [own.sigma for own in sample], any(own.is_grey for own in sample)
            kind = self._start.noise if self._start else "white"
            self._trained_for = TrainedFor((min(sigmas), max(sigmas)), True, has_grey, noise=kind)
        patch, clipped = run.phases[-1].patch, noise.clipped and not self.corrects_clipping
        self._trained_for = dataclasses.replace(self._trained_for, clipped=clipped, patch=patch)

        side = min(patch, VALIDATION_SIDE) if job.config(run).pools_globally else VALIDATION_SIDE
        self._validator = self._validator_for(side, sample)

    @property
    def notes(self) -> Notes:
        return Notes(self.scores, self.corrects_clipping)

    def validate(self, step: int, parameters: Parameters) -> tuple[float, np.ndarray] | None:
        """Validates the parameters, and saves them if they are the best so far.

        Returns the PSNR and a picture, or None if there are no images to validate on.
        """
        if self._validator is None:
            return None
        # The starting weights are validated just as they came, with their own `TrainedFor`.
        trained_for = self._start if step == 0 and self._start else self._trained_for
        score, picture = self._validator(parameters, trained_for)
        # The starting weights are not saved here. A weight file would lock the work directory to a
        # recipe that has not yet taken a step.
        if step and self.scores.is_beaten_by(score):
            self._export(parameters, self._best_weights)
        before, self.scores = self.scores, self.scores.after(step, score)
        if self.scores.has_collapsed and not before.has_collapsed:
            log.warning(
                "run %s: validation has collapsed to %.2f dB, from %.2f at step %d, whose weights "
                "are safe; a lower --config.rate may prevent this",
                *(self._run.name, score, before.best_psnr, before.best_step),
            )
        return score, picture

    def recover_scores(self, step: int, parameters: Parameters) -> None:
        """Validates anew after a version 1 checkpoint, whose score may be for other noise."""
        earlier = []
        if hosts.ask_leader(self._best_weights.exists):
            earlier.append(
                (self.scores.best_step, load_weights(self._best_weights).only("").network)
            )
        if self._start:
            earlier.append((0, self._job.starting_network(self._run)))
        for at, network in earlier:
            self.validate(at, copy_to_all(by_name(network), self._job.mesh))
        self.validate(step, parameters)

    def hand_back(self, parameters: Parameters) -> None:
        """Writes the run's final weights, which marks it as finished."""
        scores, final = self.scores, self._job.final_weights(self._run.name)
        takes_best = scores.has_fallen or (
            self._run.may_stop_early and scores.best_psnr is not None
        )
        if self._start and scores.best_psnr is not None and scores.best_step == 0:
            _save(Trained(self._job.starting_network(self._run), self._start), self._best_weights)
        if takes_best:
            self._export(parameters, final.with_name(LAST_NAME))
            hosts.on_leader(lambda: write_atomically(final, self._best_weights.read_bytes()))
        else:
            self._export(parameters, final)
        self._report(scores.best_psnr if takes_best else scores.latest_psnr)

    def _report(self, psnr: float | None) -> None:
        name, scores = self._run.name, self.scores
        if self._validator is None or psnr is None:
            if self._start:
                log.warning(
                    "run %s had nothing to validate on, so it may have ended below its starting "
                    "weights; --data validation=FOLDER gives it clean images",
                    name,
                )
            return
        if scores.has_fallen and scores.best_step == 0:
            log.warning(
                "run %s did not improve on its starting weights (%.2f dB, and %.2f at the end), "
                "so they are its result; try a lower --config.rate, or more images",
                *(name, psnr, scores.latest_psnr),
            )
        elif scores.has_fallen:
            log.warning(
                "run %s ended at %.2f dB, so its result is the weights of step %d, at %.2f",
                *(name, scores.latest_psnr, scores.best_step, psnr),
            )
        start = scores.start_psnr
        gain = "" if start is None else f", {psnr - start:+.2f} dB on its starting weights"
        log.info("run %s: the result validates at %.2f dB%s", name, psnr, gain)
        if psnr < (noisy_psnr := self._validator.noisy_psnr):
            log.warning("run %s does harm: the noisy images score %.2f dB", name, noisy_psnr)

    def _validator_for(self, side: int, sample: Sequence[OwnNoise]) -> Validator | None:
        """The validator, if there are held-out images.

        `sample` describes the training images' own noise, if they have any.
        """
        job, run = self._job, self._run
        if not (by_image := job.reader.center_crops(job.catalog.held_out(run.data), side)):
            return None
        crops, running = np.stack(list(by_image.values())), (self._network_with, job.mesh)
        if run.data.holds == "noisy" and not job.catalog.validation:
            return NoisyValidator(crops, job.reader.own_noise(list(by_image)), *running)
        # Clean validation images get noise like the training images', unless the run sets its own.
        if run.data.holds == "noisy" and run.noise == Noise():
            return Validator(with_noise_like(sample, crops), *running)
        return Validator(examples(crops, run.noise), *running)

    def _should_correct(self) -> bool:
        run, start = self._run, self._start
        if run.correct_clipping is not None:
            return run.correct_clipping
        is_needed = start is not None and start.needs_clipping_correction
        return is_needed and run.noise.clipped and not run.noise.camera

    def _export(self, parameters: Parameters, path: Path) -> None:
        network = self._network_with(fetch(parameters, self._job.mesh))
        _save(Trained(network, self._trained_for), path)


def _save(trained: Trained, path: Path) -> None:
    hosts.on_leader(lambda: save_weights(Weights.single(trained), path))


def _for_added_noise(noise: Noise, learnt_range: tuple[float, float] | None) -> TrainedFor:
    if noise.camera:
        return TrainedFor((noise.sigma, noise.sigma), grey_noise=True, noise="real")
    sigmas = [noise.sigma] * (noise.varied < 1) + [*noise.sigma_range] * (noise.varied > 0)
    return TrainedFor(learnt_range or (min(sigmas), max(sigmas)), grey_noise=noise.grey > 0)
