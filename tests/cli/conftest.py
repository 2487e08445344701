from typing import NamedTuple

import pytest

from dn50_jax.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def dn50(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            main(list(map(str, arguments)))
            status = 0
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
