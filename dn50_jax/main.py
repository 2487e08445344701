"""Trains a recipe: `python -m dn50_jax.main --config configs/hybrid.py`."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from dn50_jax.console import command_line, log
from dn50_jax.errors import UserError
from dn50_jax.files import as_path
from dn50_jax.runtime import prepare_command
from dn50_jax.user_code import run_file

OVERRIDE = "--config."
DEMO_NOTICE = "Demo scale: tiny networks on the packaged photographs. Give --data to train in full."
# EX_TEMPFAIL: the work is unfinished, and the same command will resume it.
STOPPED_STATUS = 75
PROFILED_STEPS = 5
# DN50_DATA separates its locations as PATH does, except at the colon of `gs://` or `tfds:`.
LOCATION_BREAK = re.compile(rf"(?<!^tfds)(?<![=:]tfds){os.pathsep}(?!//)")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see --help")


class _Once(argparse.Action):
    """Refuses an option that is given twice, where argparse would ignore the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        options: argparse.Namespace,
        value: Any,
        name: str | None = None,
    ) -> None:
        if getattr(options, self.dest) is not None:
            raise UserError(f"{name} is given twice; give it once")
        setattr(options, self.dest, value)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="python -m dn50_jax.main",
        description="Trains a recipe. The same command again resumes it.",
        epilog="--config.FIELD=VALUE changes that field wherever the recipe has it, as in "
        "--config.batch=4, --config.optimizer.name=muon or --config.runs.0.phases.2.patch=512.",
        allow_abbrev=False,
    )
    parser.register("action", None, _Once)
    parser.add_argument("--config", required=True, help="a recipe file, or a shipped recipe's name")
    parser.add_argument(
        "--workdir",
        help="the folder for checkpoints and results, which may be gs:// "
        "(default: runs/RECIPE, or runs/RECIPE-demo)",
    )
    parser.add_argument(
        "--data",
        action="append",
        metavar="[SOURCE=]FOLDER",
        help="the training images: a folder, packed data, a .txt list or tfds:NAME; "
        "may be repeated (default: $DN50_DATA, else a small demo)",
    )
    parser.add_argument(
        "--budget",
        type=float,
        metavar="FLOP",
        help="scale the number of steps so that training takes this many FLOP, such as 1e18",
    )
    parser.add_argument(
        "--extend",
        type=int,
        metavar="STEPS",
        help="train this many steps past the recipe's end, even if it has finished",
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help=f"profile {PROFILED_STEPS} steps of each run, into the work directory's tensorboard/",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="check the recipe and print the plan, without training",
    )
    parser.add_argument(
        "--target",
        metavar="DEVICE",
        help="with --dry-run, plan for one h100, a100, l4, rtx4090, v5e or v6e, "
        "which this machine need not have",
    )
    parser.add_argument(
        "--distributed",
        action="store_true",
        help="train on several hosts, which each run this command",
    )
    parser.add_argument(
        "--networks",
        action="append",
        type=Path,
        help="a Python file that registers your own networks",
    )
    options = parser.parse_args([word for word in arguments if not word.startswith(OVERRIDE)])
    options.overrides = [w.removeprefix(OVERRIDE) for w in arguments if w.startswith(OVERRIDE)]
    options.overrides += _shorthands(options)
    if options.target and not options.dry_run:
        parser.error("--target needs --dry-run")
    if "" in (options.data or ()):
        parser.error("--data is empty")
    options.data = options.data or list(
        filter(None, LOCATION_BREAK.split(os.getenv("DN50_DATA", "")))
    )
    return options


def _shorthands(options: argparse.Namespace) -> list[str]:
    """Turns the options that stand for fields of the recipe into overrides."""
    fields = {
        "budget": options.budget,
        "extend": options.extend,
        "profile_steps": PROFILED_STEPS if options.profile else None,
    }
    return [f"{field}={value}" for field, value in fields.items() if value is not None]


def _run(options: argparse.Namespace) -> int:
    # Imported in stages, so that --help and error messages do not wait for the trainer to load.
    from dn50_jax.data.sources import build_catalog, demo_catalog
    from dn50_jax.training.overrides import load_recipe, override
    from dn50_jax.training.scaling import at_demo_scale, left_out_of_demo

    for path in options.networks or ():
        run_file(path, "file of networks")
    # --target plans for the full-size recipe, so it is never a demo, even without data.
    published, is_demo = load_recipe(options.config), not (options.data or options.target)
    recipe = override(at_demo_scale(published) if is_demo else published, options.overrides)
    uses = [run.data for run in recipe.runs]
    catalog = build_catalog(options.data, uses) if options.data else demo_catalog()
    workdir = as_path(
        options.workdir or Path("runs", Path(options.config).stem + "-demo" * is_demo)
    )

    from dn50_jax import hosts
    from dn50_jax.training.stopping import Stopped
    from dn50_jax.training.trainer import dry_run, train

    if is_demo:
        left_out = " and ".join(left_out_of_demo(published))
        log.info("%s%s", DEMO_NOTICE, left_out and f" Left out, to need no download: {left_out}.")
    try:
        if options.dry_run:
            result = dry_run(recipe, catalog if options.data or is_demo else None, options.target)
        else:
            result = [str(train(recipe, catalog, workdir))]
    except Stopped as stopped:
        log.info("%s; the same command resumes it", stopped)
        return STOPPED_STATUS
    if hosts.is_leader():
        print(*result, sep="\n", flush=True)
    if is_demo:
        log.info(DEMO_NOTICE)
    return 0


def main(arguments: Sequence[str] | None = None) -> None:
    prepare_command()
    with command_line(), contextlib.ExitStack() as cluster:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        if options.distributed:
            from dn50_jax import hosts

            cluster.enter_context(hosts.connected(stops_itself=True))
        if status := _run(options):
            sys.exit(status)


if __name__ == "__main__":
    main()
