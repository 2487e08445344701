"""Finds the images that `--data` names, and deals them out to a recipe's sources."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.images import images_at, read_size
from dn50_jax.photos import DEMO_PHOTO, PHOTOS
from dn50_jax.recipe import Data

VALIDATION = "validation"
MAX_VALIDATION_IMAGES = 32
# With no validation set, one image in this many is held back.
HOLD_BACK_ONE_IN = 20
MAX_NAMED_PROBLEMS = 10

_NAMED = re.compile(r"([A-Za-z][\w-]*)=(.+)")
_LOW_RESOLUTION = re.compile(r"(^|/)(\w+2K_(\w+_)?LR[^/]*|X[2348])/", re.IGNORECASE)
_VALIDATION_SET = re.compile(r"(^|/)(DIV2K_(valid|test)_HR|val1/HR|HR/val)/", re.IGNORECASE)
_OTHER_HELD_OUT = re.compile(r"(^|/)(DIV2K_(valid|test)[^/]*|val1)/", re.IGNORECASE)
_LSDIR_IMAGE = re.compile(r"(^|/)\d{4}000/\d{7}\.png$")


class ImageFile(NamedTuple):
    path: Path
    # Its path from the folder that was named, that folder included. It survives a move.
    name: str
    height: int
    width: int

    def fits(self, patch: int) -> bool:
        return min(self.height, self.width) >= patch

    def belongs_to(self, source: str) -> bool:
        """Whether one of its folders is named after the source, as `DIV2K_train_HR` is."""
        in_folder = re.search(rf"(^|/){re.escape(source)}([-_ ][^/]*)?/", self.name, re.IGNORECASE)
        return bool(in_folder or (source == "lsdir" and _LSDIR_IMAGE.search(self.name)))


class Pool(NamedTuple):
    """Images that are drawn with equal chances."""

    label: str
    images: Sequence[ImageFile]
    weight: float


@dataclasses.dataclass(frozen=True)
class Catalog:
    named: dict[str, list[ImageFile]]
    unnamed: list[ImageFile]
    validation: list[ImageFile]

    def pools(self, data: Data) -> list[Pool]:
        pools = [
            Pool(s.name, _some(self._images_of(s.name), s.limit), s.weight or 0)
            for s in data.sources
        ]
        if all(pool.weight for pool in pools):
            return pools
        union = list(dict.fromkeys(image for pool in pools for image in pool.images))
        return [Pool(" + ".join(pool.label for pool in pools), union, 1.0)]

    def _images_of(self, source: str) -> list[ImageFile]:
        if source in self.named:
            return self.named[source]
        if not self.unnamed:
            raise UserError(
                f"the recipe's source {source!r} is missing; add --data {source}=FOLDER"
            )
        return [image for image in self.unnamed if image.belongs_to(source)] or self.unnamed

    def fingerprint(self) -> str:
        groups = [self.unnamed, *(self.named[name] for name in sorted(self.named))]
        listing = [[(i.path.name, i.height, i.width) for i in group] for group in groups]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


def demo_catalog() -> Catalog:
    photos = _scan(PHOTOS)
    training = [photo for photo in photos if photo.path != DEMO_PHOTO]
    return Catalog({}, training, [photo for photo in photos if photo.path == DEMO_PHOTO])


def build_catalog(arguments: Sequence[str], source_names: Iterable[str]) -> Catalog:
    """Each argument is `FOLDER`, `SOURCE=FOLDER` or `validation=FOLDER`."""
    known = sorted({*source_names, VALIDATION})
    groups: dict[str, list[ImageFile]] = {}
    for argument in arguments:
        match = None if Path(argument).exists() else _NAMED.fullmatch(argument)
        source, folder = match.groups() if match else ("", argument)
        if source and source not in known:
            raise UserError(f"the recipe has no source {source!r}; it has {', '.join(known)}")
        groups.setdefault(source, []).extend(_scan(Path(os.path.expanduser(folder))))

    given = groups.pop(VALIDATION, [])
    everything = [image for images in groups.values() for image in images]
    published = [image for image in everything if _VALIDATION_SET.search(image.name)]
    validation = _by_lot(given or published)[:MAX_VALIDATION_IMAGES]
    excluded = {i.path for i in given + published} | {
        image.path for image in everything if _OTHER_HELD_OUT.search(image.name)
    }
    if not validation:
        rest = [image for image in dict.fromkeys(everything) if image.path not in excluded]
        count = min(MAX_VALIDATION_IMAGES, max(1, len(rest) // HOLD_BACK_ONE_IN), len(rest) - 1)
        validation = _by_lot(rest)[:count]
        excluded |= {image.path for image in validation}
    for source, images in groups.items():
        groups[source] = [image for image in images if image.path not in excluded]
        if not groups[source]:
            raise UserError(f"{source or '--data'} has only validation images; add training images")
    unnamed = groups.pop("", [])
    return Catalog(groups, unnamed, validation)


def _some(images: list[ImageFile], limit: int | None) -> list[ImageFile]:
    return images if limit is None else _by_lot(images)[:limit]


def _by_lot(images: Sequence[ImageFile]) -> list[ImageFile]:
    return sorted(images, key=lambda image: hashlib.sha256(bytes(Path(image.path.name))).digest())


def _scan(folder: Path) -> list[ImageFile]:
    """Reads every header. Low-resolution copies are left out, and unusable files reported."""
    files = images_at(folder)
    root = folder.resolve()
    names = {root / relative if root.is_dir() else root: relative for relative in files}

    def inspect(path: Path) -> ImageFile | UserError | None:
        name = f"{root.name}/{names[path].as_posix()}"
        try:
            return None if _LOW_RESOLUTION.search(name) else ImageFile(path, name, *read_size(path))
        except UserError as error:
            return error

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(inspect, names))
    images = [result for result in results if isinstance(result, ImageFile)]
    problems = [result for result in results if isinstance(result, UserError)]
    if not images:
        cause = problems[0] if problems else "all are low-resolution copies"
        raise UserError(f"{folder} holds no usable images: {cause}")
    for problem in problems[:MAX_NAMED_PROBLEMS]:
        log.warning("skipped: %s", problem)
    if len(problems) > MAX_NAMED_PROBLEMS:
        log.warning(
            "skipped %d more unusable files in %s", len(problems) - MAX_NAMED_PROBLEMS, folder
        )
    return images
