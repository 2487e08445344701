"""`dn50 export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import NOTE, log, printable
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically


def export(
    output: Annotated[
        Path, Option("--output", "-o", help="FILE.onnx, or StableHLO as FILE.jax or FILE.mlir.")
    ],
    weights: options.Weights = None,
    sigma: Annotated[
        float | None,
        Option(help="Build this σ into an ONNX model, so that it takes only an image."),
    ] = None,
    size: Annotated[
        str | None,
        Option(
            metavar="HEIGHTxWIDTH", help="Export for one image of this size. Default: any size."
        ),
    ] = None,
    precision: options.Precision = "float32",
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
) -> None:
    """Write a denoiser as ONNX or StableHLO, to run without dn50_jax."""
    options.check_result_path(output, ".onnx", ".jax", ".mlir")
    shape, is_onnx = _parse_size(size), output.suffix.lower() == ".onnx"
    if is_onnx and precision != "float32":
        raise UserError("ONNX models are float32; leave out --precision")
    if not is_onnx and sigma is not None:
        raise UserError("a StableHLO program takes σ as an argument; leave out --sigma")

    from dn50_jax.inference.exporting.onnx import to_onnx
    from dn50_jax.inference.exporting.stablehlo import to_stablehlo, write_stablehlo
    from dn50_jax.weights.loading import BUNDLED

    # Applications that load ONNX models work on photographs and cannot measure σ, so the default
    # for them is the network for real noise.
    is_for_photographs = is_onnx and weights is None and sigma is None
    source = BUNDLED["real"] if is_for_photographs else weights
    denoiser = dn50_jax.load(
        source, precision=precision, sigma=sigma, arch=arch, trained_on=trained_on
    )
    if is_onnx:
        write_atomically(output, to_onnx(denoiser, shape))
    else:
        write_stablehlo(exported := to_stablehlo(denoiser, shape), output)
        log.info("it takes images %s and σ %s", *exported.in_avals)
    if is_for_photographs:
        log.log(NOTE, "this is the bundled network for real noise; --sigma gives that for white")
    print(printable(str(output)))


def _parse_size(size: str | None) -> tuple[int, int] | None:
    if size is None:
        return None
    if not (sides := re.fullmatch(r"([1-9]\d{0,4})[x×]([1-9]\d{0,4})", size)):
        raise UserError(f"--size is a height and a width, such as 512x768, not {size!r}")
    return int(sides[1]), int(sides[2])
