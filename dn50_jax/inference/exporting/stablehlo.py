"""A denoiser as a StableHLO program, which runs without this package."""

import math
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.exporting.program import Program

PLATFORMS = ("cpu", "cuda", "tpu")


def to_stablehlo(denoiser: Denoiser, size: tuple[int, int] | None = None) -> jax.export.Exported:
    """Exports a function of NHWC images and σ. Without a `size`, the images' sides are symbolic."""
    # These forms of the ops are plain XLA, with no fused kernels, which suits every platform.
    program = Program(denoiser, "xla")
    # Networks that sample get the same fixed key as the `Denoiser` gives them.
    denoise = partial(program, lambda network, x, sigma: network(x, sigma, jax.random.key(0)))
    multiple = math.lcm(*(member.config.size_multiple for member in program.members))
    sides = f"{size[0]}, {size[1]}" if size else f"{multiple} * rows, {multiple} * columns"
    shape = jax.export.symbolic_shape(f"{1 if size else 'batch'}, {sides}, {program.channels}")
    arguments = jax.ShapeDtypeStruct(shape, jnp.float32), jax.ShapeDtypeStruct((), jnp.float32)
    try:
        return jax.export.export(jax.jit(denoise), platforms=PLATFORMS)(*arguments)
    except jax.errors.InconclusiveDimensionOperation, TypeError, ValueError, IndexError:
        if size:
            raise
        raise UserError("this network's program depends on the size; add --size 512x512") from None


def write_stablehlo(exported: jax.export.Exported, path: Path) -> None:
    is_text = path.suffix.lower() == ".mlir"
    write_atomically(
        path, exported.mlir_module().encode() if is_text else bytes(exported.serialize())
    )
