"""`dn50 data download`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dn50_jax.console import printable
from dn50_jax.errors import UserError


def download(
    name: Annotated[
        Literal["div2k", "lsdir"], Argument(help="The data set. LSDIR needs a Hugging Face login.")
    ],
    output: Annotated[str, Option("--output", "-o", help="The folder to make DIV2K or LSDIR in.")],
    mirror: Annotated[
        str | None,
        Option(help="The URL of a mirror of the archives. Your login is not sent to it."),
    ] = None,
    keep_archives: Annotated[
        bool, Option("--keep-archives", help="Keep each archive once it is unpacked.")
    ] = False,
) -> None:
    """Download and unpack a training set. The same command again resumes it."""
    from dn50_jax.data.download import download_data_set

    if "://" in output:
        raise UserError(f"{output} is not a local folder; download to one, and copy it from there")
    print(printable(str(download_data_set(name, Path(output).expanduser(), mirror, keep_archives))))
