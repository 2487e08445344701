"""`dn50 denoise`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import NOTE, log, printable
from dn50_jax.errors import UserError

if TYPE_CHECKING:
    from dn50_jax.inference.denoiser import Denoiser
    from dn50_jax.inference.destinations import Transfer


def denoise(
    inputs: Annotated[list[Path], Argument(help="Pictures, or folders of them.")],
    output: Annotated[
        Path,
        Option("--output", "-o", help="A file, a folder, or a .zip to submit to the challenge."),
    ],
    weights: options.Weights = None,
    noise: options.Noise = "auto",
    sigma: Annotated[
        float | None, Option(help="The σ of white noise, 0 to 255. Default: estimated.")
    ] = None,
    self_ensemble: options.SelfEnsemble = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    precision: options.Precision = "float32",
    strength: Annotated[
        float, Option(min=0, max=1, help="How much of the noise to remove: 1 is all of it.")
    ] = 1.0,
    brightness_strength: Annotated[
        float | None,
        Option(min=0, max=1, help="How much brightness noise to remove. Default: --strength."),
    ] = None,
    color_strength: Annotated[
        float | None,
        Option(min=0, max=1, help="How much colour noise to remove. Default: --strength."),
    ] = None,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Skip pictures whose results already exist.")
    ] = False,
    overwrite: options.Overwrite = False,
    challenge_names: Annotated[
        bool, Option("--challenge-names", help="Save NAMEnoise50.png as NAME.png.")
    ] = False,
    extra_data: Annotated[
        bool,
        Option(help="State in the zip's readme that training used more than DIV2K and LSDIR."),
    ] = True,
    clip_correction: options.ClipCorrection = True,
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
) -> None:
    """Denoise pictures and stacks. Each keeps its format, axes, bit depth and metadata."""
    from dn50_jax.images import check_writable
    from dn50_jax.inference.destinations import plan_submission, plan_transfers

    if is_submission := output.suffix.lower() == ".zip" and not output.is_dir():
        if not challenge_names:
            raise UserError("a zip is a submission to the challenge; add --challenge-names")
        if skip_existing and output.exists():
            return
        transfers = plan_submission(inputs, output, overwrite=overwrite)
    else:
        transfers = plan_transfers(
            inputs,
            output,
            drop_noise_tag=challenge_names,
            overwrite=overwrite,
            skip_existing=skip_existing,
        )
        if transfers and transfers[0].target == output:
            check_writable(output)

    denoiser = dn50_jax.load(
        weights,
        precision=precision,
        tile=tile,
        overlap=overlap,
        self_ensemble=self_ensemble,
        noise=noise,
        sigma=sigma,
        strength=strength,
        brightness_strength=brightness_strength,
        color_strength=color_strength,
        correct_clipping=clip_correction,
        arch=arch,
        trained_on=trained_on,
    )
    if is_submission:
        _submit(denoiser, transfers, output, extra_data=extra_data)
    else:
        _save_each(denoiser, transfers)


def _submit(denoiser: Denoiser, entries: list[Transfer], output: Path, *, extra_data: bool) -> None:
    from dn50_jax.inference.own_results import remember
    from dn50_jax.inference.submission import write_submission

    write_submission(denoiser, entries, output, extra_data=extra_data)
    remember(output)
    if extra_data:
        log.log(NOTE, "if the weights learnt only from DIV2K and LSDIR, add --no-extra-data")
    print(printable(str(output)))


def _save_each(denoiser: Denoiser, transfers: list[Transfer]) -> None:
    from dn50_jax.inference.folders import denoise_files
    from dn50_jax.inference.own_results import remember

    failures = len(transfers)
    with contextlib.closing(denoise_files(denoiser, transfers)) as saved:
        for transfer in saved:
            # A result that replaced its original is now the only copy. It is not recorded as dn50's
            # own, so no later command replaces it without --overwrite.
            if not transfer.replaces_source():
                remember(transfer.target)
            print(printable(str(transfer.target)), flush=True)
            failures -= 1
    if failures and len(transfers) > 1:
        raise UserError(f"{failures} of {len(transfers)} pictures failed; the rest are saved")
    if failures:
        raise SystemExit(1)
