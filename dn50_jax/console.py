"""Messages and progress, all on stderr, and the way a command ends on a user's mistake."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from rich import progress
from rich.console import Console

from dn50_jax.errors import UserError

log = logging.getLogger("dn50_jax")
# The level of a note about a choice made for the user. Python shows it even if logging is not set
# up.
NOTE = logging.WARNING + 1
_LABELS = {logging.WARNING: "warning: ", NOTE: "note: ", logging.ERROR: "error: "}
OUT_OF_MEMORY = "out of memory; close other programs, or use smaller pictures or a smaller --tile"
# Rich's markup is off, so that a file name is printed as it is.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Escapes what a terminal would act on, such as a newline or a colour code in a file name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(printable(_LABELS.get(record.levelno, "") + record.getMessage()))


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Shows log messages, and turns a user's mistake into one line and exit status 1."""
    handler, level = _Handler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    except (UserError, OSError) as error:
        log.error("%s", error)
        sys.exit(1)
    except MemoryError:
        log.error(OUT_OF_MEMORY)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


def progress_bar() -> progress.Progress:
    """A progress bar that is drawn only on a terminal."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
