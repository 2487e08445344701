"""Runs a Python file that the user has named: a recipe, or networks of their own."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from dn50_jax.errors import UserError


def run_file(path: Path, kind: str) -> dict[str, Any]:
    """Runs the file and returns its globals. Like a script, it may import the files beside it."""
    sys.path.append(folder := str(path.resolve().parent))
    try:
        return runpy.run_path(str(path))
    except (TypeError, ValueError, SyntaxError, NameError, ImportError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" (line {frame.lineno})" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path} is not a valid {kind}: {error}{''.join(lines[-1:])}") from None
    finally:
        sys.path.remove(folder)
