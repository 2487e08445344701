"""The optimisers that a recipe can name."""

import optax
from flax import nnx
from optax.contrib import MuonDimensionNumbers

from dn50_jax.layers.parameters import Spec, named_parameters, spec_of
from dn50_jax.recipe import Optimizer

# The typical size of AdamW's updates, to which Muon's are scaled.
ADAM_UPDATE_RMS = 0.2


def make_optimizer(settings: Optimizer, module: nnx.Module) -> optax.GradientTransformation:
    """The optimiser, with a learning rate of 1.

    The step multiplies in the real learning rate, so that changing it does not recompile.
    """
    (beta1, beta2), decay = settings.betas, settings.weight_decay
    if settings.name == "muon":
        specs = {name: spec_of(param) for name, param in named_parameters(module)}
        optimizer = optax.contrib.muon(
            1.0,
            beta=beta1,
            weight_decay=decay,
            adam_b2=beta2,
            consistent_rms=ADAM_UPDATE_RMS,
            muon_weight_dimension_numbers=lambda parameters: {
                name: _matrix_axes(specs[name]) for name in parameters
            },
        )
    elif settings.name == "lion":
        optimizer = optax.lion(1.0, beta1, beta2, weight_decay=decay)
    elif settings.name == "adam":
        optimizer = optax.chain(optax.add_decayed_weights(decay), optax.adam(1.0, beta1, beta2))
    else:
        optimizer = optax.adamw(1.0, beta1, beta2, weight_decay=decay)
    if settings.clip_norm is None:
        return optimizer
    return optax.chain(optax.clip_by_global_norm(settings.clip_norm), optimizer)


def _matrix_axes(spec: Spec) -> MuonDimensionNumbers | None:
    """The axes that Muon treats as a matrix.

    They count from the end, so that each block of a `Stack` is a matrix of its own.
    """
    if not spec.is_matrix:
        return None
    return MuonDimensionNumbers(tuple(range(-len(spec.shape), -1)), -1)
