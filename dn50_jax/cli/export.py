"""`dn50 export`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import log, printable
from dn50_jax.errors import UserError


def export(
    output: Annotated[
        Path, Option("--output", "-o", help="FILE.jax for jax.export, or FILE.mlir as text.")
    ],
    weights: options.Weights = None,
    size: Annotated[
        str | None, Option(metavar="HEIGHTxWIDTH", help="One image of this size. Default: any.")
    ] = None,
    precision: options.Precision = "float32",
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
) -> None:
    """Write a denoiser as StableHLO, to run without dn50_jax."""
    options.check_result_path(output, ".jax", ".mlir")
    sides = re.fullmatch(r"([1-9]\d{0,4})[x×]([1-9]\d{0,4})", size or "")
    if size is not None and not sides:
        raise UserError(f"--size is a height and a width, such as 512x768, not {size!r}")

    from dn50_jax.inference.stablehlo import to_stablehlo, write_stablehlo

    loaded = dn50_jax.load(weights, precision=precision, arch=arch, trained_on=trained_on).weights
    exported = to_stablehlo(loaded, (int(sides[1]), int(sides[2])) if sides else None)
    write_stablehlo(exported, output)
    log.info("it takes images %s and σ %s", *exported.in_avals)
    print(printable(str(output)))
