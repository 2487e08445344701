"""`dn50 data select`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dn50_jax.cli import options
from dn50_jax.console import log, printable
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically


def select(
    sources: Annotated[list[str], Argument(help="Folders, lists or packed data, ranked together.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The .txt list. An .html contact sheet goes beside it.")
    ],
    count: Annotated[
        int | None,
        Option(min=1, help="The most images to keep. Default: up to an equal share per cluster."),
    ] = None,
    min_side: Annotated[int, Option(min=0, help="The smallest height and width to keep.")] = 900,
    best_share: Annotated[
        float,
        Option(
            min=0, max=1, help="Keep images in this best fraction by sharpness, BRISQUE and NIQE."
        ),
    ] = 0.3,
    clusters: Annotated[int, Option(min=1, help="The number of kinds of scene to balance.")] = 20,
    encoder: Annotated[
        str,
        Option(help="The CLIP, DINOv2 or ViT that groups scenes: a Hugging Face name or a folder."),
    ] = "openai/clip-vit-base-patch32",
) -> None:
    """Write a list of the large, sharp and varied images, to train on."""
    from dn50_jax.data import layouts, selection
    from dn50_jax.data.listing import LIST_SUFFIX, write_list
    from dn50_jax.data.scanning import scan
    from dn50_jax.data.selection.sheet import render_sheet
    from dn50_jax.recipe import Selection

    options.check_result_path(output, LIST_SUFFIX)
    options.check_result_path(sheet := output.with_suffix(".html"), ".html")
    if output.exists() and any(
        path.exists() and path.samefile(output) for path in map(Path, sources)
    ):
        raise UserError(f"{output} is also an input; choose another path for the new list")
    settings = Selection(count, min_side, best_share, clusters, encoder)

    # Sources may overlap, and an image should count once.
    found = dict.fromkeys(image for source in sources for image in scan(source))
    left_out = layouts.not_for_training(found, trusted=layouts.has_one_top_folder(found))
    for line in layouts.describe(left_out):
        log.info("left out, by name: %s", line)
    if not (images := [image for image in found if image not in left_out]):
        raise UserError("no image is left to select from; add training images")
    outcome = selection.select(images, settings)
    write_list(output, outcome.kept)
    write_atomically(sheet, render_sheet(outcome, settings))
    print(printable(f"{output}: {outcome}"))
    print(printable(f"{sheet}: the contact sheet"))
