"""The one rule by which clean and noisy files pair up, for scoring and for training."""

import collections
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.images import images_at
from dn50_jax.inference.protocols import PROTOCOLS, Protocol

# The challenge's test inputs are called NAMEnoise50.png.
_NOISE_TAG = re.compile(r"[-_]?noise\d+$")
# The tags that mark a file as clean or noisy, as in SIDD's 0001_GT_SRGB and 0001_NOISY_SRGB.
_TAG = re.compile(
    r"(?<![a-z])(?:"
    r"(?P<clean>gt|ground[-_ ]?truth|clean|target|ref(?:erence)?|mean|h[qr])|"
    r"(?:noisy|noise|sigma)[-_]?\d+|noisy|noise|real|input|l[qr]"
    r")(?![a-z])|noise\d+$",
    re.IGNORECASE,
)
_SEPARATORS = re.compile(r"[-_. ]+")


class Pair(NamedTuple):
    name: str
    clean: Path
    noisy: Path | None


def pair_files(
    clean: Path, noisy: Path | None, protocol: Protocol
) -> tuple[list[Pair], list[Path]]:
    """The pairs, and the files that have no partner."""
    clean_files = images_at(clean)
    if noisy is None:
        if copies := noisy_copies([name.as_posix() for name in clean_files]):
            message = (
                "%d noisy files in %s are passed over; to denoise them, give it as --noisy too"
            )
            log.log(NOTE, message, len(copies), clean)
        pairs = [Pair(name.as_posix(), path, None) for name, path in clean_files.items()]
        return [pair for pair in pairs if pair.name not in copies], []
    noisy_files = _noisy_files(noisy, protocol)
    if clean.is_file() and noisy.is_file() and not clean.samefile(noisy):
        return [Pair(clean.name, clean, noisy)], []
    if not (matches := match_names(clean_files, noisy_files)):
        raise _nothing_pairs(clean, noisy)
    pairs = [Pair(a.as_posix(), clean_files[a], noisy_files[b]) for a, b in matches.items()]
    paired = {path.resolve() for pair in pairs for path in pair[1:] if isinstance(path, Path)}
    files = {path.resolve(): path for path in (*noisy_files.values(), *clean_files.values())}
    return pairs, sorted(path for real, path in files.items() if real not in paired)


def pair_results(clean: Path, results: Path) -> dict[Path, Path]:
    """Finds the result file for each clean file that has one.

    Test scripts often add the method's name to every file, as in 0801_SwinIR.png.
    """
    clean_files, files = images_at(clean), images_at(results)
    if clean.is_file() and results.is_file() and not clean.samefile(results):
        return {clean: results}
    first = next(iter(files)).stem
    endings = [first[mark.start() :] for mark in _SEPARATORS.finditer(first)]
    shared = [ending for ending in endings if all(name.stem.endswith(ending) for name in files)]
    for ending in ("", *reversed(shared)):
        renamed = {n.with_stem(n.stem.removesuffix(ending) or n.stem): f for n, f in files.items()}
        if matches := match_names(clean_files, renamed):
            return {clean_files[a]: renamed[b] for a, b in matches.items()}
    raise _nothing_pairs(clean, results)


def match_names[File](
    clean: Mapping[Path, File],
    noisy: Mapping[Path, File],
    is_same: Callable[[File, File], bool] = os.path.samefile,  # type: ignore[assignment]
) -> dict[Path, Path]:
    """Maps each clean name to its noisy partner, if it has one.

    Names are relative to their folders.

    Names match as they are, or else without their tags. The two folders may be the same.
    """
    shared = {name for name in clean.keys() & noisy.keys() if is_same(clean[name], noisy[name])}
    by_stem: dict[str, Path] = {}
    by_subject = collections.defaultdict(list)
    for name in _own_side(clean, shared, "clean"):
        _claim(by_stem, _stem(name), name)
        by_subject[_subject(name)].append(name)
    partners: dict[Path, Path] = {}
    for name in _own_side(noisy, shared, "noisy"):
        stems = (stem for stem in (_stem(name), without_noise_tag(_stem(name))) if stem in by_stem)
        found = [by_stem[stem] for stem in stems][:1] or by_subject[_subject(name)]
        if len(found) > 1:
            raise _ambiguous(*found[:2])
        if found and not is_same(clean[found[0]], noisy[name]):
            _claim(partners, found[0], name)
    return {name: partners[name] for name in clean if name in partners}


def common_size(clean: Sequence[int], noisy: Sequence[int]) -> tuple[int, int] | None:
    """The height and width that a pair has in common from the top left, or None if they mismatch.

    The challenge crops its noisy files at the bottom and right, and stores the clean ones whole.
    """
    multiple = PROTOCOLS["ntire"].multiple
    if any(a // multiple != b // multiple for a, b in zip(clean[:2], noisy[:2], strict=True)):
        return None
    return min(clean[0], noisy[0]), min(clean[1], noisy[1])


def noisy_copies(names: Collection[str]) -> set[str]:
    """The names that are tagged as noisy, and whose clean partners are among them."""
    tagged = {name for name in names if _side(name) == "noisy"}
    subjects = {_subject(name) for name in names if name not in tagged} if tagged else set()
    return {name for name in tagged if _subject(name) in subjects}


def without_noise_tag(stem: str) -> str:
    return _NOISE_TAG.sub("", stem) or stem


def _noisy_files(path: Path, protocol: Protocol) -> dict[Path, Path]:
    """Lists the noisy files: pictures for clipped noise, or .npy arrays for unclipped noise."""
    if protocol.clipped:
        if path.suffix == ".npy":
            raise UserError(f"{path} holds unclipped noise; add --protocol academic")
        return images_at(path)
    if path.suffix == ".npy":
        return {Path(path.name): path}
    if not (arrays := sorted(path.rglob("[!.]*.npy"))):
        raise UserError(
            f"{path} has no .npy arrays of unclipped noise; pictures need --protocol ntire"
        )
    return {array.relative_to(path): array for array in arrays}


def _own_side(names: Collection[Path], shared: set[Path], side: str) -> list[Path]:
    """The names that belong to `side`, "clean" or "noisy", in a folder that may hold both."""
    tagged = {_subject(name) for name in names if _side(name) == side}

    def belongs(name: Path) -> bool:
        if name in shared:
            return (_side(name) or "clean") == side
        return _side(name) in (side, None) or _subject(name) not in tagged

    return list(filter(belongs, names))


def _stem(name: str | PurePath) -> str:
    return unicodedata.normalize("NFC", os.path.splitext(name)[0].replace(os.sep, "/"))


def _side(name: str | PurePath) -> str | None:
    """ "clean" or "noisy", by the last tag in the name, or None if it has no tag."""
    tags = list(_TAG.finditer(_stem(name)))
    return None if not tags else "clean" if tags[-1]["clean"] else "noisy"


def _subject(name: str | PurePath) -> str:
    """The name without its tags, which the two files of a pair share."""
    parts = _TAG.sub("", _stem(name)).split("/")
    return "/".join(filter(None, (_SEPARATORS.sub(" ", part).strip() for part in parts)))


def _claim(names: dict, key: object, name: Path) -> None:
    if names.setdefault(key, name) != name:
        raise _ambiguous(names[key], name)


def _nothing_pairs(clean: Path, other: Path) -> UserError:
    return UserError(
        f"no file in {other} is named like one in {clean}, other than itself; check the folders"
    )


def _ambiguous(first: Path, second: Path) -> UserError:
    return UserError(f"{first} and {second} pair with the same file; remove one")
