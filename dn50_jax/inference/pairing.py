"""Pairs clean and noisy files by name."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dn50_jax.errors import UserError
from dn50_jax.images import images_at
from dn50_jax.inference.protocols import Protocol

# The challenge's test inputs are called NAMEnoise50.png.
_NOISE_TAG = re.compile(r"[-_]?noise\d+$")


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
        return [Pair(name.as_posix(), path, None) for name, path in clean_files.items()], []
    noisy_files = _noisy_files(noisy, protocol)
    if clean.is_file() and noisy.is_file():
        return [Pair(clean.name, clean, noisy)], []
    matches = match_names(clean_files, noisy_files)
    if not matches:
        raise UserError(f"no file in {noisy} is named like one in {clean}; check the folders")
    pairs = [Pair(a.as_posix(), clean_files[a], noisy_files[b]) for a, b in matches.items()]
    paired = {path for pair in pairs for path in pair[1:]}
    return pairs, [p for p in (*clean_files.values(), *noisy_files.values()) if p not in paired]


def match_names(clean: Iterable[Path], noisy: Iterable[Path]) -> dict[Path, Path]:
    """The noisy name for each clean name that has one. Both are relative to their folders."""
    names = _by_key([(_key(name), name) for name in clean])
    partners = _by_key(
        [(_key(n) if _key(n) in names else without_noise_tag(_key(n)), n) for n in noisy]
    )
    return {name: partners[key] for key, name in names.items() if key in partners}


def without_noise_tag(stem: str) -> str:
    return _NOISE_TAG.sub("", stem) or stem


def _noisy_files(path: Path, protocol: Protocol) -> dict[Path, Path]:
    """Picture files hold clipped noise and arrays unclipped, so each protocol has its own."""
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


def _key(name: Path) -> str:
    return unicodedata.normalize("NFC", name.with_suffix("").as_posix())


def _by_key(entries: list[tuple[str, Path]]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for key, path in entries:
        if files.setdefault(key, path) != path:
            raise UserError(f"{files[key]} and {path} pair with the same file; remove one")
    return files
