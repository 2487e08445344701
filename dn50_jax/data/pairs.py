"""Finds each clean training image's noisy namesake."""

from collections.abc import Iterable
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.inference.pairing import match_names


def pair_up(clean: list[StoredImage], noisy: list[StoredImage]) -> dict[StoredImage, StoredImage]:
    def by_inner_name(images: Iterable[StoredImage]) -> dict[Path, StoredImage]:
        names: dict[Path, StoredImage] = {}
        for image in images:
            if (other := names.setdefault(Path(*Path(image.name).parts[1:]), image)) != image:
                raise UserError(f"{other.name} and {image.name} pair with the same file")
        return names

    is_noisy = set(noisy).__contains__
    cleans, noisies = by_inner_name(i for i in clean if not is_noisy(i)), by_inner_name(noisy)
    partners = {cleans[a]: noisies[b] for a, b in match_names(cleans, noisies).items()}
    if not partners:
        raise UserError(
            "found no pairs; give --data clean=FOLDER and --data noisy=FOLDER, "
            "with files named alike"
        )
    for first, second in partners.items():
        if (first.height, first.width) != (second.height, second.width):
            raise UserError(f"{first.name} and {second.name} differ in size; check the folders")
    paired = {*partners, *partners.values()}
    if alone := [image.name for image in (*clean, *noisy) if image not in paired]:
        log.warning("%d files have no partner and are left out, such as %s", len(alone), alone[0])
    return partners
