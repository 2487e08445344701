"""`dn50 denoise`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import printable
from dn50_jax.errors import UserError


def denoise(
    inputs: Annotated[list[Path], Argument(help="Pictures, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder to mirror into.")],
    weights: options.Weights = None,
    sigma: Annotated[
        float | None, Option(help="The noise's deviation, 0 to 255. Default: estimated.")
    ] = None,
    self_ensemble: options.SelfEnsemble = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    precision: options.Precision = "float32",
    strength: Annotated[float, Option(min=0, max=1, help="Under 1, some noise is kept.")] = 1.0,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Leave results that are already there.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Let results replace inputs.")] = False,
    challenge_names: Annotated[
        bool, Option("--challenge-names", help="Save NAMEnoise50.png as NAME.png.")
    ] = False,
    clip_correction: options.ClipCorrection = True,
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
) -> None:
    """Denoise pictures, keeping each one's format, depth, alpha and metadata."""
    from dn50_jax.images import check_writable
    from dn50_jax.inference.destinations import plan_transfers

    transfers = plan_transfers(
        inputs,
        output,
        drop_noise_tag=challenge_names,
        overwrite=overwrite,
        skip_existing=skip_existing,
    )
    if transfers and transfers[0].target == output:
        check_writable(output)

    from dn50_jax.inference.folders import denoise_files

    denoiser = dn50_jax.load(
        weights,
        precision=precision,
        tile=tile,
        overlap=overlap,
        self_ensemble=self_ensemble,
        sigma=sigma,
        strength=strength,
        correct_clipping=clip_correction,
        arch=arch,
        trained_on=trained_on,
    )
    failures = len(transfers)
    for transfer in denoise_files(denoiser, transfers):
        print(printable(str(transfer.target)), flush=True)
        failures -= 1
    if failures and len(transfers) > 1:
        raise UserError(f"{failures} of {len(transfers)} pictures failed; the rest are saved")
    if failures:
        raise SystemExit(1)
