"""A denoiser as an ONNX model of one NCHW image, as darktable and chaiNNer load them."""

import contextlib
import importlib.util
import logging
import math
import operator
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxpr_as_fun, jaxprs_in_params
from jaxtyping import Array

import dn50_jax
from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.exporting.any_size import call_at_any_size
from dn50_jax.inference.exporting.program import Call, Program, assumed_sigma

# ONNX Runtime reads this as it is imported. Otherwise it sends usage reports to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# These versions are old enough for the runtimes that applications ship with.
OPSET, IR_VERSION = 18, 8
# A model is checked on one picture before it is written. Its sides are primes, to test padding.
TRIAL_SIZE, TRIAL_SIGMA = (37, 43), 25
# The largest difference from JAX: a quarter of an 8-bit level. Rounding errors are far smaller.
TOLERANCE = 1e-3
# A fixed-size model is checked at its own size, hence a limit. Applications use no larger tiles.
MAX_FIXED_SIDE = 2048
# Loops are unrolled, up to this length. That allows any `Stack` of blocks, but no loop over pixels
# or over a sampler's steps.
MAX_LOOP = 100


class _Scope(jax.export.SymbolicScope):
    """A scope for symbolic sizes that survives jax2onnx's deep copies, as JAX's own does not."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def to_onnx(denoiser: Denoiser, size: tuple[int, int] | None = None) -> bytes:
    """Converts a denoiser to ONNX, for images of one `size` or, by default, of any.

    If the denoiser needs a σ and has none, the model takes it as a second input.
    """
    if not importlib.util.find_spec("jax2onnx"):
        raise UserError("ONNX needs the onnx extra: pip install 'dn50_jax[onnx]'")
    if size and math.prod(size) > MAX_FIXED_SIDE**2:
        raise UserError(f"an ONNX model of one size has at most {MAX_FIXED_SIDE}² pixels")
    program = Program(denoiser, "reference")
    depths = {"input": program.channels}
    if _needs_sigma_input(program, denoiser.sigma):
        depths["sigma"] = 1

    def denoise(call: Call, image: Array, plane: Array | None = None) -> Array:
        # The mean is taken in two stages, since one long sum would lose precision.
        sigma = denoiser.sigma if plane is None else 255 * plane.mean(3).mean()
        return program(call, image.transpose(0, 2, 3, 1), sigma).transpose(0, 3, 1, 2)

    sides = jax.export.symbolic_shape("height, width", scope=_Scope()) if size is None else size
    shapes = {name: (1, depth, *sides) for name, depth in depths.items()}
    image = np.random.default_rng(0).random((1, program.channels, *(size or TRIAL_SIZE)), "float32")
    trial = [image, np.full_like(image[:, :1], TRIAL_SIGMA / 255)][: len(shapes)]
    reference = jax.jit(partial(denoise, operator.call)).trace(*trial)
    if (steps := _longest_loop(reference.jaxpr.jaxpr)) > MAX_LOOP:
        raise UserError(f"this network has a loop of {steps} steps; export it as FILE.jax")
    with _explaining_failure(is_sized=bool(size)):
        model = _convert(partial(denoise, operator.call if size else call_at_any_size), shapes)
        output = _run(model, dict(zip(shapes, trial, strict=True)))
        error = np.abs(output - reference.lower().compile()(*trial)).max()
        if not error <= TOLERANCE:
            raise ValueError(f"its result is off by {error:.1g}")
    log.info("on a trial picture, ONNX Runtime is within %.1g of JAX", error)
    return model


def _needs_sigma_input(program: Program, sigma: float | None) -> bool:
    white = [member for member in program.members if not member.is_for_real_noise]
    if sigma is not None:
        if not any(member.config.takes_sigma or member.corrects_clipping for member in white):
            raise UserError("these weights have no use for σ; leave out --sigma")
        return False
    if any(member.config.takes_sigma for member in white):
        log.log(NOTE, "it takes σ as a second input, which chaiNNer cannot give; --sigma fixes σ")
        return True
    if any(member.corrects_clipping and not assumed_sigma(member) for member in white):
        log.log(NOTE, "the clipping correction needs σ, so it is left out; --sigma adds it")
    return False


def _longest_loop(program: Jaxpr) -> int:
    lengths = [step.params["length"] for step in program.eqns if step.primitive.name == "scan"]
    inner = (part for step in program.eqns for part in jaxprs_in_params(step.params))
    return max([0, *lengths, *map(_longest_loop, inner)])


def _convert(function: Callable[..., Array], shapes: dict[str, tuple[Any, ...]]) -> bytes:
    import jax2onnx

    inputs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes.values()]
    # Without jit, each `Stack` is unrolled. Few ONNX runtimes for accelerators support loops.
    with jax.disable_jit(), mock.patch("jax2onnx.converter.conversion_api.optimize_graph", _tidy):
        # Traced first, since jax2onnx patches jax.numpy with functions that take fewer shapes.
        traced = jaxpr_as_fun(jax.make_jaxpr(function)(*inputs))
        model = jax2onnx.to_onnx(
            lambda *arrays: traced(*arrays),
            inputs,
            model_name="denoiser",
            opset=OPSET,
            input_names=list(shapes),
            output_names=["output"],
        )
    # jax2onnx records wrong shapes for some intermediate values, and runtimes would trust them.
    del model.graph.value_info[:]
    model.ir_version = IR_VERSION
    model.producer_name, model.producer_version = "dn50_jax", dn50_jax.__version__
    return model.SerializeToString()


def _tidy(model: Any) -> None:
    """A few quick passes in place of jax2onnx's optimiser, which takes minutes on a large network.

    Runtimes make the other optimisations anyway when they load a model.
    """
    from onnx_ir.passes import Sequential, common

    Sequential(
        common.NameFixPass(),
        common.LiftConstantsToInitializersPass(size_limit=0),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.RemoveUnusedNodesPass(),
    )(model)


def _run(model: bytes, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, inputs)[0]


@contextlib.contextmanager
def _explaining_failure(*, is_sized: bool) -> Iterator[None]:
    # These libraries warn about plugins that no denoiser needs, and types left to the runtime.
    for library in ("jax2onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        yield
    # jax2onnx may raise any type of exception for an unsupported operation.
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        cure = "export it as FILE.jax" if is_sized else "try one size, such as --size 512x512"
        raise UserError(f"this network could not be converted to ONNX ({cause}); {cure}") from error
