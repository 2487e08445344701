"""The training state, and the one compiled step that advances it."""

import copy
import fnmatch
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from dn50_jax.data.pipeline import Batch
from dn50_jax.errors import UserError
from dn50_jax.layers.blueprint import Parameters, take_apart
from dn50_jax.layers.parameters import initialize
from dn50_jax.models import Network
from dn50_jax.recipe import Run
from dn50_jax.sharding import BATCH_AXIS, COPIED, SPLIT, copy_to_all, layout, on_each_device
from dn50_jax.training.corruption import make_pairs
from dn50_jax.training.losses.perceptual import Classifiers
from dn50_jax.training.objectives import Context, Metrics, objective_of
from dn50_jax.training.optimizers import learning_rate, make_optimizer

# Those of the network that train, and the discriminator's.
Learners = tuple[Parameters, Parameters]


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
    # Empty when the objective has none.
    discriminator: Parameters
    discriminator_moments: Any

    @property
    def result(self) -> Parameters:
        """The parameters to validate and export."""
        return self.frozen | (self.average or self.trainable)


class Controls(NamedTuple):
    """What changes from step to step, worked out on the host."""

    seed: np.uint32
    step: np.uint32
    rate: np.float32
    turn: np.int32


class Stepper:
    """A run's network, optimiser and objective, bound into pure functions of its state."""

    def __init__(self, run: Run, network: Network, mesh: Mesh) -> None:
        self.run, self.mesh, self.objective = run, mesh, objective_of(run, network.config)
        network.set_mode(precision=run.precision, remat=run.remat, training=True)
        self._training, declared = take_apart(network)
        self.inference, _ = take_apart(network.set_mode(remat=False, training=False))
        self.trainable_names = _select(list(declared), run)
        self._optimizer = make_optimizer(run.optimizer, network)
        rival = self.objective.discriminator
        self._discriminator, declared_rival = take_apart(rival)
        self._rival_optimizer = make_optimizer(run.optimizer, rival) if rival else optax.identity()

        self.shapes: State = jax.eval_shape(self._new_state, declared, declared_rival)
        self.layout: State = layout(self.shapes, mesh, divided=run.shard_state)
        self.step: Callable[..., tuple[State, Metrics]] = jax.jit(
            self._step, donate_argnums=0, out_shardings=(self.layout, None)
        )

    def start(self, parameters: Parameters, seed: int) -> State:
        """Takes over the parameters' memory."""
        if rival := copy.deepcopy(self.objective.discriminator):
            initialize(rival, seed)
        starting = copy_to_all((parameters, take_apart(rival)[1]), self.mesh)
        return jax.jit(self._new_state, donate_argnums=(0, 1), out_shardings=self.layout)(*starting)

    def controls(self, seed: int, step: int) -> Controls:
        rate = learning_rate(self.run.schedule, step, self.run.steps)
        turn = self.objective.turn(step, self.run.steps)
        return Controls(np.uint32(seed), np.uint32(step), np.float32(rate), np.int32(turn))

    def _new_state(self, parameters: Parameters, discriminator: Parameters) -> State:
        trainable = {name: parameters[name] for name in self.trainable_names}
        return State(
            trainable=trainable,
            frozen={name: value for name, value in parameters.items() if name not in trainable},
            moments=self._optimizer.init(trainable),
            average=jax.tree.map(jnp.copy, trainable) if self.run.ema else {},
            skipped=jnp.zeros((), int),
            skipped_in_a_row=jnp.zeros((), int),
            discriminator=discriminator,
            discriminator_moments=self._rival_optimizer.init(discriminator),
        )

    def _step(
        self, state: State, batch: Batch, controls: Controls, classifiers: Classifiers
    ) -> tuple[State, Metrics]:
        step_key = jax.random.fold_in(jax.random.key(controls.seed), controls.step)
        noise_key, network_key = jax.random.split(step_key)
        pairs = make_pairs(batch, self.run.data, self.run.noise, noise_key)
        examples = self.objective.examples(pairs, jax.random.fold_in(step_key, 2))
        context = Context(controls.turn, network_key, classifiers, None)
        shares = COPIED, COPIED, SPLIT, COPIED
        mean_gradients = on_each_device(self._mean_gradients, self.mesh, shares, COPIED)
        gradients, metrics = mean_gradients(
            (state.trainable, state.discriminator), state.frozen, examples, context
        )

        norm = optax.tree.norm(gradients[0])
        is_finite = jnp.isfinite(norm + optax.tree.norm(gradients[1]) + metrics["loss"])
        # A branch, unlike a choice between two results, lets the update work in place.
        update = functools.partial(self._updated, gradients=gradients, controls=controls)
        chosen = jax.lax.cond(is_finite, update, lambda same: same, state._replace(frozen={}))
        chosen = chosen._replace(
            frozen=state.frozen,
            skipped=state.skipped + ~is_finite,
            skipped_in_a_row=jnp.where(is_finite, 0, state.skipped_in_a_row + 1),
        )
        return chosen, metrics | {"gradient_norm": norm}

    def _updated(self, state: State, gradients: Learners, controls: Controls) -> State:
        updates, moments = self._optimizer.update(gradients[0], state.moments, state.trainable)
        trainable = optax.tree.add_scale(state.trainable, controls.rate, updates)
        # A young average forgets faster, so that it does not cling to the starting weights.
        decay = jnp.minimum(self.run.ema, (controls.step + 1.0) / (controls.step + 10.0))
        average = state.average and optax.incremental_update(trainable, state.average, 1 - decay)

        updates, rival_moments = self._rival_optimizer.update(
            gradients[1], state.discriminator_moments, state.discriminator
        )
        rate = controls.rate * self.objective.discriminator_rate_share
        return state._replace(
            trainable=trainable,
            moments=moments,
            average=average,
            discriminator=optax.tree.add_scale(state.discriminator, rate, updates),
            discriminator_moments=rival_moments,
        )

    def _mean_gradients(
        self, learners: Learners, frozen: Parameters, examples: Any, context: Context
    ) -> tuple[Learners, Metrics]:
        """Runs on each device's share of the batch. The devices meet once, at the end."""

        @functools.partial(jax.grad, has_aux=True)
        def gradients(learners: Learners, examples: Any, key: Array) -> tuple[Array, Metrics]:
            network, rival = (
                self._training.bind(learners[0] | frozen),
                self._discriminator.bind(learners[1]),
            )
            metrics = self.objective.loss(
                network, examples, context._replace(key=key, discriminator=rival)
            )
            return metrics["loss"] + metrics.get("discriminator_loss", 0), metrics

        key = jax.random.fold_in(context.key, jax.lax.axis_index(BATCH_AXIS))
        size = len(jax.tree.leaves(examples)[0])
        parts = next((n for n in range(self.run.accumulation, size) if size % n == 0), size)
        if parts == 1:
            return self._across_devices(gradients(learners, examples, key))

        def accumulate(total: Any, part: tuple[Any, Array]) -> tuple[Any, Metrics]:
            part_gradients, metrics = gradients(learners, *part)
            return optax.tree.add_scale(total, 1 / parts, part_gradients), metrics

        split = jax.tree.map(lambda x: x.reshape(parts, -1, *x.shape[1:]), examples)
        mean, metrics = jax.lax.scan(
            accumulate, optax.tree.zeros_like(learners), (split, jax.random.split(key, parts))
        )
        return self._across_devices((mean, jax.tree.map(jnp.mean, metrics)))

    def _across_devices(self, values: tuple[Learners, Metrics]) -> tuple[Learners, Metrics]:
        # A lone device would still copy them all.
        return jax.lax.pmean(values, BATCH_AXIS) if self.mesh.size > 1 else values


def _select(names: list[str], run: Run) -> list[str]:
    chosen: set[str] = set()
    for pattern in run.trainable:
        if not (matches := fnmatch.filter(names, pattern)):
            tops = ", ".join(sorted({name.partition(".")[0] for name in names}))
            raise UserError(f"run {run.name}: no parameter matches {pattern!r}; they start {tops}")
        chosen.update(matches)
    return sorted(chosen)
