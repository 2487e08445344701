"""Finds each clean training image's noisy partner."""

from collections.abc import Iterable
from pathlib import Path

from dn50_jax.console import log
from dn50_jax.data.packed import PackedImage
from dn50_jax.data.stored import ImageFile, StackPlane, StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import is_remote
from dn50_jax.inference.pairing import common_size, match_names


def pair_up(clean: list[StoredImage], noisy: list[StoredImage]) -> dict[StoredImage, StoredImage]:
    """Maps clean images to noisy ones. If `noisy` is empty, `clean` is taken to hold both sides."""
    if noisy:
        cleans, noisies = _by_name(clean, skipped_folders=1), _by_name(noisy, skipped_folders=1)
    else:
        cleans = noisies = _by_name(clean, skipped_folders=0)
    partners = {cleans[a]: noisies[b] for a, b in match_names(cleans, noisies, _is_same).items()}
    if not partners:
        raise UserError(
            "found no pairs; give --data clean=FOLDER and --data noisy=FOLDER, "
            "with files named alike"
        )
    for first, second in partners.items():
        if not common_size((first.height, first.width), (second.height, second.width)):
            raise UserError(f"{first.name} and {second.name} differ in size; check the folders")
        if _channels(first) != _channels(second):
            raise UserError(f"{first.name} and {second.name} are of stacks with different planes")
        if any(isinstance(side, PackedImage) and side.was_reduced for side in (first, second)):
            raise UserError(
                f"packing has reduced {first.name} or {second.name} to 8 bits of its own range, "
                "so the two no longer match; give pairs with more than 8 bits as folders"
            )
    paired = {*partners, *partners.values()}
    if alone := [image.name for image in dict.fromkeys((*clean, *noisy)) if image not in paired]:
        log.warning("%d files have no partner and are left out, such as %s", len(alone), alone[0])
    return partners


def _by_name(images: Iterable[StoredImage], skipped_folders: int) -> dict[Path, StoredImage]:
    names: dict[Path, StoredImage] = {}
    for image in images:
        name = Path(*Path(image.name).parts[skipped_folders:])
        if (other := names.setdefault(name, image)) != image:
            raise UserError(f"{other.name} and {image.name} pair with the same file; remove one")
    return names


def _channels(image: StoredImage) -> tuple[int, ...] | None:
    return image.stack.channels if isinstance(image, StackPlane) else None


def _is_same(first: StoredImage, second: StoredImage) -> bool:
    """Whether two images are the same file, following links."""
    if isinstance(first, ImageFile) and isinstance(second, ImageFile):
        paths = first.path, second.path
        if not any(map(is_remote, paths)):
            return paths[0].samefile(paths[1])
    return first == second
