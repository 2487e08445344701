"""The `dn50` command. Each subcommand imports what it needs when it runs, so --help is instant."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from dn50_jax import __version__
from dn50_jax.cli.average import average
from dn50_jax.cli.demo import demo
from dn50_jax.cli.denoise import denoise
from dn50_jax.cli.download import download
from dn50_jax.cli.export import export
from dn50_jax.cli.lists import CommandWithLists
from dn50_jax.cli.options import Command
from dn50_jax.cli.pack import pack
from dn50_jax.cli.scoring import evaluate, noise
from dn50_jax.cli.select import select
from dn50_jax.cli.weights import convert, ensemble, models
from dn50_jax.console import command_line
from dn50_jax.errors import UserError
from dn50_jax.runtime import prepare_command
from dn50_jax.user_code import run_file

app = typer.Typer(
    help="Removes noise from pictures. To train, see `python -m dn50_jax.main --help`.",
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (denoise, demo, evaluate, noise, convert, ensemble, average, export, models):
    app.command(cls=CommandWithLists if command is evaluate else Command)(command)
data = typer.Typer(help="Fetch, select and pack training images.", rich_markup_mode=None)
for data_command in (download, select, pack):
    data.command(cls=Command)(data_command)
app.add_typer(data, name="data")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"dn50_jax {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    networks: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, help="A Python file that registers your own networks."
        ),
    ] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    for path in networks or ():
        run_file(path, "file of networks")


@contextlib.contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into `SystemExit`, so that a half-written file is cleaned up."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as handlers:
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", None)):
            # A signal that is already ignored, as under `nohup`, stays ignored.
            if number and is_main_thread and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    prepare_command()
    with command_line(), _cleaning_up_when_terminated():
        try:
            status = typer.main.get_command(app).main(words, "dn50", standalone_mode=False)
        except typer.TyperException as error:
            raise UserError(f"{error.format_message()} See --help.") from None
    if status:
        sys.exit(status)
