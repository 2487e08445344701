"""Calls a Triton kernel from JAX, on a batch of images."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

# The compute capability to compile for on a machine with no GPU: an H100's.
HOPPER = 90


class Shared(NamedTuple):
    """An operand that all images share, such as a layer's weights. Others have a batch axis."""

    array: Array | None


def launch(
    kernel: Any,
    operands: Sequence[Array | Shared | None],
    sizes: Sequence[int],
    results: Sequence[tuple[Sequence[int], Any]],
    programs: int,
    **constants: Any,
) -> list[Array]:
    """Runs this many programs for each image. The grid's second axis is the image.

    Args:
        kernel: Takes the operands, the sizes, the results and the constants, in that order.
        operands: The first has a batch axis. None is for one that the kernel is told not to read.
        sizes: Integers that depend on the image's size. Changing them does not recompile.
        results: The shape of each for one image, and its type.
        programs: The length of the grid's first axis.
        constants: The kernel's `constexpr` arguments, and Triton's options.
    """

    @jax.custom_batching.custom_vmap
    def call(*operands: Any) -> list[Array]:
        images = len(operands[0])
        shapes = [jax.ShapeDtypeStruct((images, *shape), dtype) for shape, dtype in results]
        return run(kernel, jax.tree.leaves(operands), sizes, shapes, (programs, images), constants)

    call.def_vmap(functools.partial(_vectorized, call))
    return call(*(each if jax.tree.leaves(each) else Shared(jnp.zeros(1)) for each in operands))


def run(
    kernel: Any,
    arrays: Sequence[Array],
    sizes: Sequence[int],
    shapes: Sequence[jax.ShapeDtypeStruct],
    grid: tuple[int, int],
    constants: dict[str, Any],
) -> list[Array]:
    # Imported late, since the kernels' tests run without JAX's CUDA plugin.
    from dn50_jax.ops.gpu.compiler import triton_call

    return triton_call(
        *arrays,
        *sizes,
        kernel=kernel,
        out_type=shapes,
        grid=grid,
        name=kernel.__name__,
        compute_capability=None if jax.default_backend() == "gpu" else HOPPER,
        **constants,
    )


def _vectorized(
    call: Any, count: int, is_mapped: Sequence[Any], *operands: Any
) -> tuple[list[Array], list[bool]]:
    """Under `vmap`, the mapped axis joins the batch axis, so there is still only one launch."""

    def stacked(operand: Any, has_axis: Any) -> Any:
        return jax.tree.map(
            lambda x, has: x if has else jnp.broadcast_to(x, (count, *x.shape)), operand, has_axis
        )

    def joined(operand: Any, has_axis: Any) -> Any:
        if isinstance(operand, Shared):
            return operand
        return jax.lax.collapse(stacked(operand, has_axis), 0, 2)

    if Shared(True) in is_mapped:  # type: ignore[arg-type]
        # Mapped weights leave nothing to share, so each gets a launch of its own.
        results = jax.lax.map(
            lambda row: call(*row), list(map(stacked, operands, is_mapped, strict=True))
        )
    else:
        results = [
            y.reshape(count, -1, *y.shape[1:])
            for y in call(*map(joined, operands, is_mapped, strict=True))
        ]
    return results, [True] * len(results)
