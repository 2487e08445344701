"""The training state, and the one compiled step that advances it."""

import fnmatch
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from dn50_jax.errors import UserError
from dn50_jax.layers.blueprint import Parameters, take_apart
from dn50_jax.layers.parameters import named_parameters, spec_of
from dn50_jax.models import Network
from dn50_jax.recipe import Run
from dn50_jax.sharding import BATCH_AXIS, COPIED, SPLIT, copy_to_all, on_each_device
from dn50_jax.training.corruption import Pairs, corrupt
from dn50_jax.training.objectives import Metrics, current_turn, supervised_loss
from dn50_jax.training.optimizers import learning_rate, make_optimizer


class State(NamedTuple):
    trainable: Parameters
    # These get no gradients, no moments and no average.
    frozen: Parameters
    moments: Any
    # Of the trainable parameters. Empty when the run keeps none.
    average: Parameters
    # Steps whose gradient was not finite, and which changed nothing.
    skipped: Array
    skipped_in_a_row: Array


class Controls(NamedTuple):
    """What changes from step to step, worked out on the host."""

    seed: np.uint32
    step: np.uint32
    rate: np.float32
    turn: np.int32


class Stepper:
    """A run's network, optimiser and objective, bound into pure functions of its state."""

    def __init__(self, run: Run, network: Network, mesh: Mesh) -> None:
        self.run, self.mesh = run, mesh
        network.set_mode(precision=run.precision, remat=run.remat, training=True)
        self._training, _ = take_apart(network)
        self.inference, _ = take_apart(network.set_mode(remat=False, training=False))
        specs = {name: spec_of(param) for name, param in named_parameters(network)}
        self.trainable_names = _select(list(specs), run)
        self._optimizer = make_optimizer(run.optimizer, specs)
        self.step: Callable[..., tuple[State, Metrics]] = jax.jit(self._step, donate_argnums=0)

    def start(self, parameters: Parameters) -> State:
        return jax.jit(self.new_state, donate_argnums=0)(copy_to_all(parameters, self.mesh))

    def new_state(self, parameters: Parameters) -> State:
        trainable = {name: parameters[name] for name in self.trainable_names}
        frozen = {name: value for name, value in parameters.items() if name not in trainable}
        average = jax.tree.map(jnp.copy, trainable) if self.run.ema else {}
        return State(
            trainable, frozen, self._optimizer.init(trainable), average, *jnp.zeros(2, int)
        )

    def controls(self, seed: int, step: int) -> Controls:
        rate = learning_rate(self.run.schedule, step, self.run.steps)
        turn = current_turn(self.run.objective, step, self.run.steps)
        return Controls(np.uint32(seed), np.uint32(step), np.float32(rate), np.int32(turn))

    @staticmethod
    def result(state: State) -> Parameters:
        """The parameters to validate and export."""
        return state.frozen | (state.average or state.trainable)

    def _step(self, state: State, patches: Array, controls: Controls) -> tuple[State, Metrics]:
        step_key = jax.random.fold_in(jax.random.key(controls.seed), controls.step)
        noise_key, network_key = jax.random.split(step_key)
        # Drawn for the whole batch, so that the noise does not depend on the number of devices.
        pairs = corrupt(patches, self.run.noise, noise_key)
        shares = COPIED, COPIED, SPLIT, COPIED, COPIED
        mean_gradients = on_each_device(self._mean_gradients, self.mesh, shares, COPIED)
        gradients, metrics = mean_gradients(
            state.trainable, state.frozen, pairs, controls.turn, network_key
        )

        updates, moments = self._optimizer.update(gradients, state.moments, state.trainable)
        trainable = optax.apply_updates(state.trainable, optax.tree.scale(controls.rate, updates))
        # A young average forgets faster, so that it does not cling to the starting weights.
        decay = jnp.minimum(self.run.ema, (controls.step + 1.0) / (controls.step + 10.0))
        average = state.average and optax.incremental_update(trainable, state.average, 1 - decay)

        norm = optax.tree.norm(gradients)
        is_finite = jnp.isfinite(norm) & jnp.isfinite(metrics["loss"])
        trainable, moments, average = optax.tree.where(
            is_finite,
            (trainable, moments, average),
            (state.trainable, state.moments, state.average),
        )
        skipped = state.skipped + ~is_finite
        in_a_row = jnp.where(is_finite, 0, state.skipped_in_a_row + 1)
        new_state = State(trainable, state.frozen, moments, average, skipped, in_a_row)
        return new_state, metrics | {"gradient_norm": norm}

    def _mean_gradients(
        self, trainable: Parameters, frozen: Parameters, pairs: Pairs, turn: Array, key: Array
    ) -> tuple[Parameters, Metrics]:
        """Runs on each device's share of the batch. The devices meet once, at the end."""

        @functools.partial(jax.grad, has_aux=True)
        def gradients(trainable: Parameters, pairs: Pairs, key: Array) -> tuple[Array, Metrics]:
            network = self._training.bind(trainable | frozen)
            return supervised_loss(network, pairs, self.run.objective, turn, key)

        key = jax.random.fold_in(key, jax.lax.axis_index(BATCH_AXIS))
        parts = math.gcd(self.run.accumulation, len(pairs.clean))
        if parts == 1:
            return jax.lax.pmean(gradients(trainable, pairs, key), BATCH_AXIS)

        def accumulate(total: Any, part: tuple[Pairs, Array]) -> tuple[Any, Metrics]:
            part_gradients, metrics = gradients(trainable, *part)
            return optax.tree.add_scale(total, 1 / parts, part_gradients), metrics

        split = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), pairs)
        mean, metrics = jax.lax.scan(
            accumulate, optax.tree.zeros_like(trainable), (split, jax.random.split(key, parts))
        )
        return jax.lax.pmean((mean, jax.tree.map(jnp.mean, metrics)), BATCH_AXIS)


def _select(names: list[str], run: Run) -> list[str]:
    chosen: set[str] = set()
    for pattern in run.trainable:
        if not (matches := fnmatch.filter(names, pattern)):
            tops = ", ".join(sorted({name.partition(".")[0] for name in names}))
            raise UserError(f"run {run.name}: no parameter matches {pattern!r}; they start {tops}")
        chosen.update(matches)
    return sorted(chosen)
