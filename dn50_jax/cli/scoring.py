"""`dn50 evaluate` and `dn50 noise`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import log, printable
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically

Clean = Annotated[Path, Argument(help="A clean picture, or a folder of them.")]


def evaluate(
    context: Context,
    clean: Clean,
    noisy: Annotated[
        Path | None, Option(help="Noisy pictures of the same names. Default: noise is added.")
    ] = None,
    weights: Annotated[
        list[str] | None, Option(help=f"{options.WEIGHTS_HELP} Repeat it to compare models.")
    ] = None,
    sigma: Annotated[
        float | None, Option(help="The noise's deviation. Default: 50, or estimated with --noisy.")
    ] = None,
    blind: Annotated[bool, Option("--blind", help="Make the denoiser estimate σ.")] = False,
    protocol: options.Protocol = "ntire",
    seed: options.Seed = 0,
    json_path: Annotated[Path | None, Option("--json", help="Write every score here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML page here.")] = None,
    self_ensemble: options.SelfEnsemble = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    precision: options.Precision = "float32",
    clip_correction: options.ClipCorrection = True,
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Share the pictures with other hosts' commands.")
    ] = False,
) -> None:
    """Score denoisers by PSNR and SSIM."""
    from dn50_jax import hosts
    from dn50_jax.inference import evaluation
    from dn50_jax.inference.pairing import pair_files
    from dn50_jax.inference.protocols import PROTOCOLS
    from dn50_jax.inference.report import render_report
    from dn50_jax.noise import check_sigma

    options.check_result_path(json_path, ".json")
    options.check_result_path(report, ".html", ".htm")
    if distributed:
        context.with_resource(hosts.connected(stops_itself=False))
    pairs, unpaired = pair_files(clean, noisy, PROTOCOLS[protocol])
    sigma = 50.0 if sigma is None and noisy is None else check_sigma(sigma)
    benchmark = evaluation.Benchmark(pairs, PROTOCOLS[protocol], sigma, seed, blind)
    for path in unpaired:
        log.warning("%s has no partner, and is not scored", path)
    settings: dict[str, Any] = {
        "precision": precision,
        "tile": tile,
        "overlap": overlap,
        "self_ensemble": self_ensemble,
        "sigma": benchmark.told_sigma,
        "correct_clipping": clip_correction,
        "arch": arch,
        "trained_on": trained_on,
    }
    denoisers = {name: dn50_jax.load(name, **settings) for name in weights or ["default"]}

    outcomes = []
    for name, denoiser in denoisers.items():
        outcomes.append(outcome := evaluation.evaluate(benchmark, denoiser, name))
        scores = f"PSNR {outcome.mean('psnr'):.3f} dB, SSIM {outcome.mean('ssim'):.4f}"
        if hosts.is_leader():
            print(printable(f"{name}: {scores} ({outcome.settings})"), flush=True)
    if not hosts.is_leader():
        return
    print(f"{benchmark}; noisy PSNR {outcomes[0].mean('noisy_psnr'):.2f} dB")
    if json_path:
        summary = evaluation.summary(benchmark, outcomes) | {"unpaired": list(map(str, unpaired))}
        write_atomically(json_path, json.dumps(summary, indent=1).encode())
    if report:
        write_atomically(report, render_report(benchmark, outcomes))


def noise(
    clean: Clean,
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder to mirror into.")],
    sigma: Annotated[float, Option(help="The noise's deviation, 0 to 255.")] = 50.0,
    seed: options.Seed = 0,
    protocol: options.Protocol = "ntire",
) -> None:
    """Add the noise that `evaluate` would: as PNG, or as floats in .npy if it is unclipped."""
    from dn50_jax.inference.destinations import plan_transfers
    from dn50_jax.inference.protocols import PROTOCOLS
    from dn50_jax.noise import check_sigma

    rules = PROTOCOLS[protocol]
    check_sigma(sigma)
    failures = 0
    for source, target in plan_transfers([clean], output, suffix=rules.suffix):
        options.check_result_path(target, rules.suffix)
        try:
            rules.save_noisy(source, target, sigma, seed)
            print(printable(str(target)))
        except UserError as error:
            log.error("%s", error)
            failures += 1
    if failures:
        raise SystemExit(1)
