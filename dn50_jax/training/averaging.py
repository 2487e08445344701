"""Averages the parameters of several networks, or of a run's checkpoints, into one network."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.files import exists
from dn50_jax.plan import InferencePlan
from dn50_jax.training.checkpoints import Checkpoints, DamagedCheckpoint
from dn50_jax.training.parameters import by_name, with_parameters
from dn50_jax.training.workdir import FINAL_NAME, LAST_NAME, recipe_at_first, run_folder
from dn50_jax.weights.file_format import Trained, Weights
from dn50_jax.weights.loading import load_weights

type Arrays = dict[str, np.ndarray]


def average_weights(sources: Sequence[str]) -> Weights:
    """Averages weight files of one network, and keeps the first one's inference plan.

    They should all have been trained from the same starting weights.
    """
    first = load_weights(sources[0])
    model = first.only(sources[0])

    def parameters() -> Iterator[Arrays]:
        for number, source in enumerate(sources):
            other = load_weights(source).only(source) if number else model
            if other.network.config != model.network.config:
                raise UserError(
                    f"{source} is {other.network.config}, unlike {sources[0]}; "
                    "`dn50 ensemble` joins different networks"
                )
            if other.trained_for.clipped != model.trained_for.clipped:
                raise UserError(
                    f"only one of {sources[0]} and {source} learnt clipped noise; "
                    "`dn50 ensemble` joins such weights"
                )
            yield {name: np.asarray(x) for name, x in by_name(other.network).items()}

    return Weights(dict.fromkeys(first.networks, _mean(model, parameters())), first.plan)


def average_checkpoints(workdir: Path, run: str | None, last: int | None) -> Weights:
    """Averages one finished run's checkpoints, and keeps the run's part of the inference plan.

    By default that is the run that the recipe exports.
    """
    if (recipe := recipe_at_first(workdir)) is None:
        raise UserError(f"{workdir} is no work directory; give one, or several weight files")
    names, members = [run.name for run in recipe.runs], recipe.inference.members
    run = run or (members[0].name if len(members) == 1 else None)
    if run is None or run not in names:
        raise UserError(
            f"choose a run of {workdir} with --run: {', '.join(names) or 'it has none'}"
        )
    folder = run_folder(workdir, run)
    if not exists(folder / FINAL_NAME):
        raise UserError(f"run {run} of {workdir} has not finished; resume it first")
    # The final weights may be the starting ones, which were trained on other noise.
    described_by = folder / (LAST_NAME if exists(folder / LAST_NAME) else FINAL_NAME)
    mean = _mean(load_weights(described_by).only(run), _sound_checkpoints(folder, last))
    if member := next((member for member in members if member.name == run), None):
        return Weights({run: mean}, InferencePlan((member,)))
    return Weights.single(mean)


def _sound_checkpoints(folder: Path, last: int | None) -> Iterator[Arrays]:
    checkpoints, used = Checkpoints(folder / "checkpoints"), []
    for step in reversed(checkpoints.steps()):
        try:
            checkpoint = checkpoints.read(step)
        except DamagedCheckpoint as error:
            log.warning("%s, so it is left out", error)
            continue
        if checkpoint.notes.scores.has_collapsed:
            log.warning("validation had collapsed by step %d, so it is left out", step)
            continue
        yield checkpoint.result
        used.append(step)
        if len(used) == last:
            break
    if len(used) < (wanted := last or 2):
        raise UserError(
            f"{folder} has {len(used)} of the {wanted} checkpoints that this needs; train or "
            f"--extend it with --config.keep_checkpoints={wanted} or more"
        )
    log.info("averaging steps %s", ", ".join(map(str, sorted(used))))


def _mean(model: Trained, members: Iterable[Arrays]) -> Trained:
    """The mean of the members' parameters, with one member in memory at a time.

    The sums are in float64, so that frozen parameters come out exactly as they were.
    """
    totals: Arrays = {}
    count = 0
    for member in members:
        totals = {name: totals.get(name, 0) + x.astype(np.float64) for name, x in member.items()}
        count += 1
    mean = {name: jnp.asarray(total / count, jnp.float32) for name, total in totals.items()}
    return dataclasses.replace(model, network=with_parameters(model.network, mean))
