"""The training state, and the one compiled step that advances it."""

import dataclasses
import fnmatch
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array

from dn50_jax.data.pipeline import Batch
from dn50_jax.errors import UserError
from dn50_jax.models import Network
from dn50_jax.noise.clipping import undo_clipping
from dn50_jax.recipe import Run
from dn50_jax.sharding import copy_to_all, layout
from dn50_jax.training.corruption import Pairs, make_pairs
from dn50_jax.training.losses.perceptual import Classifiers
from dn50_jax.training.objectives import Context, Metrics, objective_of
from dn50_jax.training.optimizers import make_optimizer
from dn50_jax.training.parameters import Parameters, by_name, with_parameters
from dn50_jax.training.parts import Parts, even_parts
from dn50_jax.training.schedules import Timeline

# All that gets gradients: the network's trainable parameters, and the objective's own.
type Learners = tuple[Parameters, Parameters]


class State(NamedTuple):
    trainable: Parameters
    # These get no gradients, no optimiser state and no EMA.
    frozen: Parameters
    # The optimiser's state.
    moments: Any
    # The EMA of the trainable parameters. It is empty if the run has no EMA.
    average: Parameters
    # Counts of the steps that were skipped, because their loss or gradient was not finite.
    skipped: Array
    skipped_in_a_row: Array
    # Whatever the objective keeps from step to step. It is checkpointed, but not exported.
    objective: dict[str, Any]

    @property
    def result(self) -> Parameters:
        """The parameters to validate and export."""
        return self.frozen | (self.average or self.trainable)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class MemorySettings:
    """How a step saves memory. Each choice is compiled into a program of its own."""

    remat: bool = False
    accumulation: int = 1


class Controls(NamedTuple):
    """The values that change from step to step, which are computed on the host."""

    seed: np.uint32
    step: np.uint32
    rate: np.float32
    ema_decay: np.float32
    turn: np.int32
    memory: MemorySettings
    corrects_clipping: np.bool_


class Stepper:
    """A run's network, optimiser and objective, bound into pure functions of its state."""

    def __init__(self, run: Run, network: Network, mesh: Mesh) -> None:
        """Settings that the trainer has not resolved mean float32, no remat and no accumulation."""
        self.run, self.mesh, self.objective = run, mesh, objective_of(run, network.config)
        self.precision = "float32" if run.precision == "auto" else run.precision
        self.network = network.set_mode(precision=self.precision, remat=False, training=False)
        # The memory settings of each phase.
        self.memory = [MemorySettings(bool(run.remat), run.accumulation or 1)] * len(run.phases)
        declared = by_name(network)
        self.trainable_names = _select(list(declared), run)
        self._optimizer, self._timeline = make_optimizer(run.optimizer, network), Timeline(run)

        self.shapes: State = jax.eval_shape(self._new_state, declared, self.objective.declared())
        self.layout: State = layout(self.shapes, mesh, divided=run.shard_state)
        self.step: Any = jax.jit(self._step, donate_argnums=0, out_shardings=(self.layout, None))

    def start(self, parameters: Parameters, seed: int) -> State:
        """The state at step 0. The parameters' buffers are donated to it."""
        starting = copy_to_all((parameters, self.objective.initialized(seed)), self.mesh)
        return jax.jit(self._new_state, donate_argnums=(0, 1), out_shardings=self.layout)(*starting)

    def controls(self, seed: int, step: int, corrects_clipping: bool = False) -> Controls:
        timeline = self._timeline
        return Controls(
            np.uint32(seed),
            np.uint32(step),
            np.float32(timeline.learning_rate(step)),
            np.float32(timeline.ema_decay(step)),
            np.int32(self.objective.turn(round(timeline.position(step)), round(timeline.length))),
            self.memory[timeline.phase(step)],
            np.bool_(corrects_clipping),
        )

    def network_with(self, parameters: Parameters) -> Network:
        """The network with these parameters, for inference at the run's precision."""
        return with_parameters(self.network, parameters)

    def gradients(
        self, state: State, batch: Batch, controls: Controls, classifiers: Classifiers
    ) -> tuple[Learners, Metrics]:
        step_key = jax.random.fold_in(jax.random.key(controls.seed), controls.step)
        noise_key, network_key = jax.random.split(step_key)
        pairs = self._pairs(batch, controls, noise_key)
        examples = self.objective.examples(pairs, jax.random.fold_in(step_key, 2))

        share = len(batch.patches) // self.mesh.size
        parts = Parts(self.mesh, even_parts(share, controls.memory.accumulation), network_key)
        learners = state.trainable, self.objective.parameters_in(state.objective)
        shared = state.frozen, controls, classifiers
        if parts.count > 1 and self.objective.needs_whole_batch:
            outputs = functools.partial(self._call, self.objective.outputs)
            whole = parts.joined(outputs, learners, shared, examples)
            examples = self.objective.with_whole_batch(examples, whole)
        loss = functools.partial(self._call, self.objective.minimized)
        return parts.mean_gradients(loss, learners, shared, examples)

    def _new_state(self, parameters: Parameters, objectives_own: Parameters) -> State:
        trainable = {name: parameters[name] for name in self.trainable_names}
        return State(
            trainable=trainable,
            frozen={name: value for name, value in parameters.items() if name not in trainable},
            moments=self._optimizer.init(trainable),
            average=jax.tree.map(jnp.copy, trainable) if self.run.ema else {},
            skipped=jnp.zeros((), int),
            skipped_in_a_row=jnp.zeros((), int),
            objective=self.objective.new_state(objectives_own),
        )

    def _step(
        self, state: State, batch: Batch, controls: Controls, classifiers: Classifiers
    ) -> tuple[State, Metrics]:
        # By default an accelerator would round the operands of Muon's float32 matrix products.
        with jax.default_matmul_precision("highest" if self.precision == "float32" else "default"):
            gradients, metrics = self.gradients(state, batch, controls, classifiers)
            norm = optax.tree.norm(gradients[0])
            is_finite = jnp.isfinite(norm + optax.tree.norm(gradients[1]) + metrics["loss"])
            # `lax.cond`, unlike `jnp.where`, lets XLA update the state in place.
            update = functools.partial(self._updated, gradients=gradients, controls=controls)
            chosen = jax.lax.cond(is_finite, update, lambda same: same, state._replace(frozen={}))
        chosen = chosen._replace(
            frozen=state.frozen,
            skipped=state.skipped + ~is_finite,
            skipped_in_a_row=jnp.where(is_finite, 0, state.skipped_in_a_row + 1),
        )
        return chosen, metrics | {"gradient_norm": norm}

    def _pairs(self, batch: Batch, controls: Controls, key: Array) -> Pairs:
        pairs = make_pairs(batch, self.run.data, self.run.noise, key)
        corrected = undo_clipping(pairs.noisy, pairs.sigma[:, None, None, None])
        return pairs._replace(noisy=jnp.where(controls.corrects_clipping, corrected, pairs.noisy))

    def _call(self, method: Any, learners: Learners, shared: Any, examples: Any, key: Array) -> Any:
        """Calls one of the objective's methods with the network, a microbatch and its context."""
        (trainable, objectives_own), (frozen, controls, classifiers) = learners, shared
        network = self.network_with(trainable | frozen)
        network.set_mode(training=True, remat=controls.memory.remat)
        classifiers = {
            kind: nnx.clone(classifier).set_mode(**vars(network.mode))
            for kind, classifier in classifiers.items()
        }
        return method(network, examples, Context(controls.turn, key, classifiers, objectives_own))

    def _updated(self, state: State, gradients: Learners, controls: Controls) -> State:
        updates, moments = self._optimizer.update(gradients[0], state.moments, state.trainable)
        trainable = optax.tree.add_scale(state.trainable, controls.rate, updates)
        share = 1 - controls.ema_decay
        return state._replace(
            trainable=trainable,
            moments=moments,
            average=state.average and optax.incremental_update(trainable, state.average, share),
            objective=self.objective.updated(state.objective, gradients[1], controls.rate),
        )


def _select(names: list[str], run: Run) -> list[str]:
    chosen: set[str] = set()
    for pattern in run.trainable:
        if not (matches := fnmatch.filter(names, pattern)):
            tops = ", ".join(sorted({name.partition(".")[0] for name in names}))
            raise UserError(f"run {run.name}: no parameter matches {pattern!r}; they start {tops}")
        chosen.update(matches)
    return sorted(chosen)
