"""Finds the images that `--data` names, and assigns them to a recipe's sources."""

import dataclasses
import functools
import hashlib
import operator
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dn50_jax.data import fingerprints, layouts
from dn50_jax.data.derived import NoisyImage
from dn50_jax.data.layouts import Reason, Role
from dn50_jax.data.pairs import pair_up
from dn50_jax.data.scanning import scan
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.photos import DEMO_PHOTO, PHOTOS
from dn50_jax.recipe import Data, Source

VALIDATION, NOISY = "validation", "noisy"
MAX_VALIDATION_IMAGES = 32
# With no validation set, one image in this many is held out.
HOLD_BACK_ONE_IN = 20

_NAMED = re.compile(r"([A-Za-z][\w-]*)=(.+)")


class Pool(NamedTuple):
    """Images that are all equally likely to be drawn."""

    label: str
    images: Sequence[StoredImage]
    weight: float


@dataclasses.dataclass(frozen=True)
class Catalog:
    """All the images that `--data` gave: by source, for any source, and for validation."""

    named: dict[str, list[StoredImage]]
    unnamed: list[StoredImage]
    validation: list[StoredImage]
    # The noisy partner of each clean image.
    partners: dict[StoredImage, StoredImage] = dataclasses.field(default_factory=dict)
    left_out: dict[StoredImage, Reason] = dataclasses.field(default_factory=dict)

    def images(self, source: Source) -> list[StoredImage]:
        if not (images := self.named.get(source.name)):
            if not self.unnamed:
                raise UserError(
                    f"the recipe's source {source.name!r} is missing; "
                    f"add --data {source.name}=FOLDER"
                )
            images = layouts.named_after(source.name, self.unnamed) or self.unnamed
        return images if source.limit is None else by_lot(images)[: source.limit]

    def pools(self, data: Data, chosen: Sequence[Sequence[StoredImage]] = ()) -> list[Pool]:
        """The pools to train on. `chosen`, if given, replaces each source's images."""
        pools = [
            Pool(source.name, self._divided(images, data)[0], source.weight or 0)
            for source, images in zip(
                data.sources, chosen or map(self.images, data.sources), strict=True
            )
        ]
        if all(pool.weight for pool in pools):
            return pools
        # Sources may overlap, and a source may list an image several times on purpose.
        union = functools.reduce(operator.or_, (Counter(pool.images) for pool in pools))
        return [Pool(" + ".join(pool.label for pool in pools), list(union.elements()), 1.0)]

    def held_out(self, data: Data) -> Sequence[StoredImage]:
        """The images to validate on: pairs, where the data has them."""
        if self.validation:
            return (
                self._as_held(self.validation, data) if data.holds == "pairs" else self.validation
            )
        sources = map(self.images, data.sources)
        return [image for images in sources for image in self._divided(images, data)[1]]

    def _divided(
        self, images: Sequence[StoredImage], data: Data
    ) -> tuple[Sequence[StoredImage], Sequence[StoredImage]]:
        """Splits the images into those to train on and those to validate on.

        Only noisy images and pairs are split here, and only if there is no validation set.
        """
        images = self._as_held(images, data)
        if self.validation or data.holds == "clean":
            return images, []
        if len(images) == 1 and isinstance(images[0], NoisyImage):
            rest, strip = images[0].split()
            return [rest], strip
        held = _held_back(images)
        kept = set(images) - set(held)
        return [image for image in images if image in kept], held

    def _as_held(self, images: Sequence[StoredImage], data: Data) -> Sequence[StoredImage]:
        if data.holds == "noisy":
            return list(map(NoisyImage.of, images))
        if data.holds == "pairs":
            return [NoisyImage.of(self.partners[i], i) for i in images if i in self.partners]
        return images

    def describe(self, uses: Sequence[Data]) -> list[str]:
        """Lines for the training plan, about the images that are not trained on."""
        count = len({image for data in uses for image in self.held_out(data)})
        return [
            f"validation: {count} images held out",
            *(f"left out of training, by name: {line}" for line in layouts.describe(self.left_out)),
        ]

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the data. Work directories store them, so their meanings must never change."""
        groups = [self.unnamed, *(self.named[name] for name in sorted(self.named))]
        groups += [list(self.partners.values())] if self.partners else []
        entries = {
            "data": fingerprints.of_names(groups),
            "validation": fingerprints.of_names([self.validation]),
            "pixels": fingerprints.of_pixels([*groups, self.validation]),
            "files": fingerprints.of_files([*groups, self.validation]),
        }
        return {name: value for name, value in entries.items() if value}


def demo_catalog() -> Catalog:
    photos = scan(str(PHOTOS))
    training = [photo for photo in photos if photo.file_name != DEMO_PHOTO.name]
    return Catalog({}, training, [photo for photo in photos if photo not in training])


def build_catalog(arguments: Sequence[str], uses: Sequence[Data]) -> Catalog:
    """Finds and sorts the images that the `--data` arguments name.

    Each argument is `LOCATION`, `SOURCE=LOCATION` or `validation=LOCATION`.
    """
    holds = {data.holds for data in uses}
    known = {source.name for data in uses for source in data.sources} | {VALIDATION}
    groups = _scan_groups(arguments, known | {NOISY} if "pairs" in holds else known)
    given = layouts.originals(groups.pop(VALIDATION, []))
    noisy = groups.pop(NOISY, []) if "pairs" in holds else []
    everything = list(dict.fromkeys(image for images in groups.values() for image in images))
    left_out = _left_out(groups, takes_noisy=holds != {"clean"})
    partners = pair_up(*map(layouts.full_size, (everything, noisy))) if "pairs" in holds else {}
    if partners and not set(given) <= partners.keys():
        raise UserError("pairs are validated on pairs; give a validation= within the clean folder")

    # A folder may hold both sides of its pairs. Each pair is listed by its clean image only.
    excluded = {*given, *left_out, *partners.values()}
    candidates = partners or everything
    published = [i for i in candidates if i in left_out and left_out[i].role is Role.VALIDATION]
    validation = by_lot(given or published)[:MAX_VALIDATION_IMAGES]
    excluded |= _copies(validation, everything) if given else set()
    if holds == {"noisy"}:
        # Among noisy images, only a folder given as `validation=` can be assumed to be clean.
        validation = validation if given else []
    elif not validation:
        validation = _held_back([image for image in candidates if image not in excluded])
        excluded.update(validation)
    for source, images in groups.items():
        groups[source] = [image for image in images if image not in excluded]
        if not groups[source]:
            found = layouts.describe({i: left_out[i] for i in images if i in left_out})
            raise UserError(
                f"{source or '--data'} has only {' and '.join(found) or 'validation images'}; "
                "add training images, or rename a folder whose name misleads"
            )
    unnamed = groups.pop("", [])
    return Catalog(groups, unnamed, validation, partners, left_out)


def _copies(originals: Sequence[StoredImage], images: Sequence[StoredImage]) -> set[StoredImage]:
    """The images that duplicate one of `originals` in name, folder and pixels, as in a pack."""

    def outline(image: StoredImage) -> tuple[object, ...]:
        return *image.name.split("/")[-2:], image.height, image.width

    known = {outline(image): image for image in originals}
    suspects = [(i, known[key]) for i in images if (key := outline(i)) in known and known[key] != i]
    return {
        a for a, b in suspects if fingerprints.of_pixels([[a]]) == fingerprints.of_pixels([[b]])
    }


def _left_out(
    groups: dict[str, list[StoredImage]], *, takes_noisy: bool
) -> dict[StoredImage, Reason]:
    """The images to leave out of training, because of their folders' names.

    A folder that is given alone, or for a source, was chosen on purpose, whatever its name.
    """
    left_out: dict[StoredImage, Reason] = {}
    for source, images in groups.items():
        trusted = bool(source) or (len(groups) == 1 and layouts.has_one_top_folder(images))
        left_out |= layouts.not_for_training(images, trusted=trusted, takes_noisy=takes_noisy)
    return left_out


def _scan_groups(arguments: Sequence[str], known: set[str]) -> dict[str, list[StoredImage]]:
    groups: dict[str, list[StoredImage]] = {}
    for argument in arguments:
        match = None if Path(argument).exists() else _NAMED.fullmatch(argument)
        source, location = match.groups() if match else ("", argument)
        if source and source not in known:
            choices = ", ".join(sorted(known))
            raise UserError(f"the recipe has no source {source!r}; it has {choices}")
        groups.setdefault(source, []).extend(scan(location))
    return groups


def _held_back(images: Sequence[StoredImage]) -> list[StoredImage]:
    count = min(MAX_VALIDATION_IMAGES, max(1, len(images) // HOLD_BACK_ONE_IN), len(images) - 1)
    return by_lot(images)[:count]


def by_lot(images: Sequence[StoredImage]) -> list[StoredImage]:
    """The images in a pseudo-random order that depends only on their file names."""
    return sorted(images, key=lambda image: hashlib.sha256(bytes(Path(image.file_name))).digest())
