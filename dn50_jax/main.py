"""Trains a recipe: `python -m dn50_jax.main --config configs/hybrid.py`."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from dn50_jax.console import command_line, log
from dn50_jax.errors import UserError
from dn50_jax.runtime import reuse_freed_memory

OVERRIDE = "--config."
DEMO_NOTICE = "Demo scale: tiny networks on the packaged photographs. Give --data to train in full."
# EX_TEMPFAIL: the work is unfinished, and the same command will carry on with it.
STOPPED_STATUS = 75


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see --help")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="python -m dn50_jax.main",
        description="Trains a recipe. The same command again resumes it.",
        epilog="--config.FIELD=VALUE changes that field wherever the recipe has it, as in "
        "--config.batch=4, --config.optimizer.name=muon or --config.runs.0.phases.2.patch=512.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a recipe file, or a shipped one's name")
    parser.add_argument("--workdir", type=Path, help="default: runs/RECIPE, or runs/RECIPE-demo")
    parser.add_argument(
        "--data",
        action="append",
        metavar="[SOURCE=]FOLDER",
        help="training images; may be repeated (default: $DN50_DATA, else a small demo)",
    )
    parser.add_argument("--dry-run", action="store_true", help="check and print the plan only")
    options = parser.parse_args([word for word in arguments if not word.startswith(OVERRIDE)])
    options.overrides = [w.removeprefix(OVERRIDE) for w in arguments if w.startswith(OVERRIDE)]
    if "" in (options.data or ()):
        parser.error("--data is empty")
    options.data = options.data or list(filter(None, os.getenv("DN50_DATA", "").split(os.pathsep)))
    return options


def _run(options: argparse.Namespace) -> None:
    # Imported in steps, so that --help and mistakes do not wait for JAX.
    from dn50_jax.data.sources import build_catalog, demo_catalog
    from dn50_jax.training.overrides import load_recipe, override
    from dn50_jax.training.scaling import at_demo_scale

    recipe, is_demo = load_recipe(options.config), not options.data
    recipe = override(at_demo_scale(recipe) if is_demo else recipe, options.overrides)
    sources = (source.name for run in recipe.runs for source in run.data.sources)
    catalog = demo_catalog() if is_demo else build_catalog(options.data, sources)
    workdir = options.workdir or Path("runs", Path(options.config).stem + "-demo" * is_demo)

    from dn50_jax.training.loop import Stopped
    from dn50_jax.training.trainer import dry_run, train

    if is_demo:
        log.info(DEMO_NOTICE)
    try:
        result = dry_run(recipe, catalog) if options.dry_run else [train(recipe, catalog, workdir)]
    except Stopped as stopped:
        log.info("%s; the same command resumes it", stopped)
        sys.exit(STOPPED_STATUS)
    print(*result, sep="\n", flush=True)
    if is_demo:
        log.info(DEMO_NOTICE)


def main(arguments: Sequence[str] | None = None) -> None:
    reuse_freed_memory()
    with command_line():
        _run(_parse(sys.argv[1:] if arguments is None else arguments))


if __name__ == "__main__":
    main()
