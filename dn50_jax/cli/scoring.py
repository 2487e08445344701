"""`dn50 evaluate` and `dn50 noise`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import log, printable
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically

if TYPE_CHECKING:
    from dn50_jax.inference.evaluation import Outcome

DEFAULT_SIGMA = 50.0
FOLDER_HELP = "{set} and {sigma} in its path are replaced by each set's name and each σ."

Grey = Annotated[bool, Option("--grey", help="Turn the clean pictures grey.")]


def evaluate(
    context: Context,
    sets: Annotated[list[Path], Argument(help="Clean pictures: a folder or a file for each set.")],
    sigmas: Annotated[
        list[float] | None,
        Option("--sigma", help="One or more values of σ. Default: 50, or estimated with --noisy."),
    ] = None,
    weights: Annotated[
        list[str] | None, Option(help=f"{options.WEIGHTS_HELP} Give several to compare them.")
    ] = None,
    results: Annotated[
        list[str] | None,
        Option(help=f"A folder of another program's results to score. {FOLDER_HELP}"),
    ] = None,
    noisy: Annotated[
        str | None,
        Option(help=f"A folder of noisy pictures, in place of added noise. {FOLDER_HELP}"),
    ] = None,
    tables: Annotated[
        list[Path] | None, Option("--output", "-o", help="The table, as FILE.md, .csv or .tex.")
    ] = None,
    json_path: Annotated[Path | None, Option("--json", help="Write every score here.")] = None,
    report: Annotated[Path | None, Option(help="Write an HTML page here.")] = None,
    blind: Annotated[
        bool, Option("--blind", help="Do not tell the denoiser σ, so that it estimates it.")
    ] = False,
    grey: Grey = False,
    noise: options.Noise = "auto",
    protocol: options.Protocol = "ntire",
    seed: options.Seed = 0,
    self_ensemble: options.SelfEnsemble = None,
    tile: options.Tile = None,
    overlap: options.Overlap = None,
    precision: options.Precision = "float32",
    clip_correction: options.ClipCorrection = True,
    arch: options.Arch = None,
    trained_on: options.TrainedOn = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Split the pictures among hosts that each run this.")
    ] = False,
) -> None:
    """Score denoisers by PSNR and SSIM, on every set at every σ."""
    options.check_result_path(json_path, ".json")
    options.check_result_path(report, ".html", ".htm")
    for table in tables or ():
        options.check_result_path(table, ".md", ".csv", ".tex")

    from dn50_jax import hosts
    from dn50_jax.inference.comparison import compare, plan_comparison
    from dn50_jax.inference.protocols import find_protocol
    from dn50_jax.inference.report import render_json, render_report
    from dn50_jax.inference.tables import FORMATS, to_markdown
    from dn50_jax.ops.verdicts import common_to_all_hosts

    if distributed:
        context.with_resource(hosts.connected(stops_itself=False))
    names = list(dict.fromkeys(weights or ([] if results else ["default"])))
    if both := set(names) & set(results or ()):
        raise UserError(f"{both.pop()} is given as weights and as results; keep one")
    unstated = [DEFAULT_SIGMA if names and noisy is None else None]
    rules = find_protocol(protocol, grey=grey)
    plan = plan_comparison(
        sets, sigmas or unstated, rules, noisy, results or (), seed=seed, blind=blind
    )
    settings: dict[str, Any] = {
        "noise": noise,
        "precision": precision,
        "tile": tile,
        "overlap": overlap,
        "self_ensemble": self_ensemble,
        "correct_clipping": clip_correction,
        "arch": arch,
        "trained_on": trained_on,
    }
    denoisers = {name: dn50_jax.load(name if weights else None, **settings) for name in names}
    for member in (each for denoiser in denoisers.values() for each in denoiser.members.planned):
        member.runner.kernels = common_to_all_hosts(member.runner.kernels)

    # Timing takes a few extra passes, so it is skipped when only one score is printed.
    is_table = len(plan.columns) * (len(names) + len(results or ())) > 1
    outcomes: list[Outcome] = []
    for column in plan.columns:
        for outcome in compare(column, denoisers, timed=is_table or bool(tables or json_path)):
            outcomes.append(outcome)
            if hosts.is_leader():
                _print_score(outcome, names_set=len(plan.columns) > 1)
    if not hosts.is_leader():
        return
    if is_table:
        print(f"\n{to_markdown(outcomes)}", end="")
    else:
        _print_conditions(outcomes[0])
    for table in tables or ():
        write_atomically(table, FORMATS[table.suffix.lower()](outcomes).encode())
    if json_path:
        write_atomically(json_path, render_json(outcomes, plan.unpaired))
    if report:
        write_atomically(report, render_report(outcomes))


def _print_score(outcome: Outcome, *, names_set: bool) -> None:
    """Prints a score as soon as it is known, since a whole table can take hours."""
    scores = f"PSNR {outcome.mean('psnr'):.3f} dB, SSIM {outcome.mean('ssim'):.4f}"
    place = f" on {outcome.benchmark.heading}" if names_set else ""
    print(printable(f"{outcome.method}: {scores}{place} ({outcome.settings})"), flush=True)


def _print_conditions(outcome: Outcome) -> None:
    noisy = "" if outcome.is_from_files else f"; noisy PSNR {outcome.mean('noisy_psnr'):.2f} dB"
    print(printable(f"{outcome.conditions}{noisy}"))


def noise(
    clean: Annotated[Path, Argument(help="A clean picture, or a folder of them.")],
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder for the results.")],
    sigma: Annotated[float, Option(help="The σ of the noise, 0 to 255.")] = DEFAULT_SIGMA,
    grey: Grey = False,
    seed: options.Seed = 0,
    protocol: options.Protocol = "ntire",
) -> None:
    """Add the same noise as `evaluate` does. The result is PNG, or .npy if it is unclipped."""
    from dn50_jax.inference.destinations import plan_transfers
    from dn50_jax.inference.protocols import find_protocol
    from dn50_jax.noise import check_sigma

    rules = find_protocol(protocol, grey=grey)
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
