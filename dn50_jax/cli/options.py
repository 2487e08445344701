"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dn50_jax.errors import UserError
from dn50_jax.files import check_local

WEIGHTS_HELP = "A published name, an exported file, a work directory or a PyTorch checkpoint."

Weights = Annotated[str | None, Option(help=f"{WEIGHTS_HELP} Default: the bundled denoiser.")]
SelfEnsemble = Annotated[
    bool | None, Option(help="Average over eight rotations and mirrors. Default: as stored.")
]
Tile = Annotated[int | None, Option(min=0, help="Side of a tile; 0 is whole. Default: as stored.")]
Overlap = Annotated[int | None, Option(min=0, help="Pixels that neighbouring tiles share.")]
Precision = Annotated[Literal["float32", "bfloat16"], Option(help="Of the network's products.")]
ClipCorrection = Annotated[
    bool, Option(help="Correct black and white samples for weights that learnt unclipped noise.")
]
Arch = Annotated[str | None, Option(help="A PyTorch checkpoint's network, if its keys fit two.")]
TrainedOn = Annotated[
    Literal["clipped", "unclipped"] | None, Option(help="The noise a PyTorch checkpoint learnt.")
]
Protocol = Annotated[
    Literal["ntire", "academic"],
    Option(help="ntire clips and rounds the noise; academic does not."),
]
Seed = Annotated[int, Option(min=0, help="With a file's name, this fixes its noise.")]


def check_result_path(path: Path | None, *suffixes: str) -> None:
    """Refuses, before the work, a path that cannot be written or is some other kind of file."""
    if path is None:
        return
    check_local(path)
    if path.is_dir() or not next(folder for folder in path.parents if folder.exists()).is_dir():
        raise UserError(f"{path} cannot be written as a file; choose another path")
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path} must end in {' or '.join(suffixes)}")
