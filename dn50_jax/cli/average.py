"""`dn50 average`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dn50_jax.cli import options
from dn50_jax.cli.weights import check_spared
from dn50_jax.console import printable
from dn50_jax.errors import UserError
from dn50_jax.files import as_path


def average(
    sources: Annotated[
        list[str], Argument(help="A work directory, or several weight files of one network.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="FILE.safetensors, or FILE.pth for PyTorch.")
    ],
    run: Annotated[
        str | None, Option(help="The run to average. Default: the one that the recipe exports.")
    ] = None,
    last: Annotated[
        int | None,
        Option(min=2, help="Average only the last N checkpoints. Default: all that were kept."),
    ] = None,
) -> None:
    """Average checkpoints or weight files into one network."""
    options.check_result_path(output, ".safetensors", ".pth", ".pt")
    if len(sources) > 1 and (run or last):
        raise UserError("--run and --last choose among checkpoints; give one work directory")
    for source in sources:
        check_spared(source, output)

    from dn50_jax.training.averaging import average_checkpoints, average_weights
    from dn50_jax.weights.export import export

    if len(sources) > 1:
        export(average_weights(sources), output)
    else:
        export(average_checkpoints(as_path(sources[0]), run, last), output)
    print(printable(str(output)))
