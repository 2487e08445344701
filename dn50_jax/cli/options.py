"""Options that several commands share."""

import collections
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option
from typer.core import TyperCommand

from dn50_jax.errors import UserError
from dn50_jax.files import check_can_write, check_local, nearest_existing

WEIGHTS_HELP = "A name from `dn50 models`, a weight file, a work directory or a PyTorch checkpoint."

Weights = Annotated[str | None, Option(help=f"{WEIGHTS_HELP} Default: the bundled denoiser.")]
Noise = Annotated[
    Literal["auto", "white", "real"],
    Option(
        help="The kind of noise: white (Gaussian), real (a camera's or microscope's), "
        "or auto to detect it in each picture."
    ),
]
SelfEnsemble = Annotated[
    bool | None,
    Option(help="Average over eight rotations and flips. Default: stored with the weights."),
]
Tile = Annotated[
    int | None,
    Option(min=0, help="Tile size in pixels, or 0 for no tiles. Default: stored with the weights."),
]
Overlap = Annotated[int | None, Option(min=0, help="Pixels that neighbouring tiles share.")]
Precision = Annotated[
    Literal["float32", "bfloat16"],
    Option(help="The precision of convolutions and matrix products."),
]
ClipCorrection = Annotated[
    bool, Option(help="Correct clipped pixels, for weights that were trained on unclipped noise.")
]
Arch = Annotated[
    str | None, Option(help="A PyTorch checkpoint's architecture, if its keys fit more than one.")
]
TrainedOn = Annotated[
    Literal["clipped", "unclipped", "real"] | None,
    Option(help="A PyTorch checkpoint's training noise: clipped or unclipped Gaussian, or real."),
]
Protocol = Annotated[
    Literal["ntire", "academic"],
    Option(help="ntire clips and rounds the noisy pictures; academic does not."),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Let results replace inputs, and files that dn50 did not write."),
]
Seed = Annotated[
    int, Option(min=0, help="The seed for the added noise, which also depends on each file's name.")
]


class Command(TyperCommand):
    """Refuses an option that is given twice, where Click would ignore the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in collections.Counter(given).items():
            if count > 1 and not option.multiple:
                raise UserError(f"{option.opts[0]} is given {count} times; give it once")
        return super().parse_args(ctx, args)


def check_result_path(path: Path | None, *suffixes: str) -> None:
    """Refuses, before any work is done, a path that cannot be written or has the wrong suffix."""
    if path is None:
        return
    check_local(path)
    if path.is_dir() or not nearest_existing(path.parent).is_dir():
        raise UserError(f"{path} cannot be written as a file; choose another path")
    check_can_write([path])
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in {' or '.join(suffixes)}")
