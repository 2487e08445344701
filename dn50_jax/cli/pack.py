"""`dn50 data pack`."""

from typing import Annotated

from typer import Argument, Option

from dn50_jax.console import log, printable
from dn50_jax.errors import UserError


def pack(
    inputs: Annotated[list[str], Argument(help="Folders, lists or tfds:NAME, as for --data.")],
    output: Annotated[str, Option("--output", "-o", help="A new folder, which may be gs://.")],
    workers: Annotated[
        int | None, Option(min=1, help="The number of threads. Default: one for each core.")
    ] = None,
) -> None:
    """Pack images losslessly, to load faster in training. Run it again to resume."""
    from dn50_jax.data import packing
    from dn50_jax.data.layouts import full_size
    from dn50_jax.data.scanning import scan
    from dn50_jax.files import as_path

    found = dict.fromkeys(image for location in inputs for image in scan(location))
    if not (images := full_size(found)):
        raise UserError("these are all low-resolution copies; pack the full-size images")
    if len(images) < len(found):
        log.info("left out %d low-resolution copies", len(found) - len(images))
    log.info("packed %d images", packing.pack(images, as_path(output), workers))
    print(printable(output))
