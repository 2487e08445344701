"""Finds the images that `--data` names, and deals them out to a recipe's sources."""

import dataclasses
import functools
import hashlib
import operator
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dn50_jax.data import layouts
from dn50_jax.data.derived import NoisyImage
from dn50_jax.data.pairs import pair_up
from dn50_jax.data.scanning import scan
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.photos import DEMO_PHOTO, PHOTOS
from dn50_jax.recipe import Data, Source

VALIDATION, NOISY = "validation", "noisy"
MAX_VALIDATION_IMAGES = 32
# With no validation set, one image in this many is held back.
HOLD_BACK_ONE_IN = 20

_NAMED = re.compile(r"([A-Za-z][\w-]*)=(.+)")


class Pool(NamedTuple):
    """Images that are drawn with equal chances."""

    label: str
    images: Sequence[StoredImage]
    weight: float


@dataclasses.dataclass(frozen=True)
class Catalog:
    named: dict[str, list[StoredImage]]
    unnamed: list[StoredImage]
    validation: list[StoredImage]
    # The noisy namesake of each clean image.
    partners: dict[StoredImage, StoredImage] = dataclasses.field(default_factory=dict)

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
        """`chosen` takes the place of each source's images."""
        pools = [
            Pool(source.name, self._as_held(images, data), source.weight or 0)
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
        return self._as_held(self.validation, data) if data.holds == "pairs" else self.validation

    def _as_held(self, images: Sequence[StoredImage], data: Data) -> Sequence[StoredImage]:
        if data.holds == "noisy":
            return list(map(NoisyImage.of, images))
        if data.holds == "pairs":
            return [NoisyImage.of(self.partners[i], i) for i in images if i in self.partners]
        return images

    def fingerprints(self) -> dict[str, str]:
        groups = [self.unnamed, *(self.named[name] for name in sorted(self.named))]
        groups += [list(self.partners.values())] if self.partners else []
        return {"data": _fingerprint(groups), "validation": _fingerprint([self.validation])}


def _fingerprint(groups: list[list[StoredImage]]) -> str:
    listing = [[(i.file_name, i.height, i.width) for i in group] for group in groups]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


def demo_catalog() -> Catalog:
    photos = scan(str(PHOTOS))
    training = [photo for photo in photos if photo.file_name != DEMO_PHOTO.name]
    return Catalog({}, training, [photo for photo in photos if photo not in training])


def build_catalog(arguments: Sequence[str], uses: Sequence[Data]) -> Catalog:
    """Each argument is `LOCATION`, `SOURCE=LOCATION` or `validation=LOCATION`."""
    holds = {data.holds for data in uses}
    known = {source.name for data in uses for source in data.sources} | {VALIDATION}
    groups = _scan_groups(arguments, known | {NOISY} if "pairs" in holds else known)
    given = groups.pop(VALIDATION, [])
    noisy = groups.pop(NOISY, []) if "pairs" in holds else []
    everything = list(dict.fromkeys(image for images in groups.values() for image in images))
    partners = pair_up(everything, noisy) if "pairs" in holds else {}

    if partners and not set(given) <= partners.keys():
        raise UserError("pairs are validated on pairs; give a validation= within the clean folder")

    published = [image for image in partners or everything if layouts.is_validation(image)]
    validation = by_lot(given or published)[:MAX_VALIDATION_IMAGES]
    excluded = {*given, *filter(layouts.is_held_out, everything)}
    if holds == {"noisy"}:
        # Nothing can be scored against a noisy image.
        validation = validation if given else []
    elif not validation:
        rest = [image for image in partners or everything if image not in excluded]
        count = min(MAX_VALIDATION_IMAGES, max(1, len(rest) // HOLD_BACK_ONE_IN), len(rest) - 1)
        validation = by_lot(rest)[:count]
        excluded.update(validation)
    for source, images in groups.items():
        groups[source] = [image for image in images if image not in excluded]
        if not groups[source]:
            raise UserError(f"{source or '--data'} has only validation images; add training images")
    unnamed = groups.pop("", [])
    return Catalog(groups, unnamed, validation, partners)


def _scan_groups(arguments: Sequence[str], known: set[str]) -> dict[str, list[StoredImage]]:
    groups: dict[str, list[StoredImage]] = {}
    for argument in arguments:
        match = None if Path(argument).exists() else _NAMED.fullmatch(argument)
        source, location = match.groups() if match else ("", argument)
        if source and source not in known:
            choices = ", ".join(sorted(known))
            raise UserError(f"the recipe has no source {source!r}; it has {choices}")
        groups.setdefault(source, []).extend(layouts.full_size_images(location))
    return groups


def by_lot(images: Sequence[StoredImage]) -> list[StoredImage]:
    return sorted(images, key=lambda image: hashlib.sha256(bytes(Path(image.file_name))).digest())
