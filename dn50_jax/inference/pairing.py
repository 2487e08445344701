"""Pairs clean and noisy files by name."""

import re
import unicodedata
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
    names = _by_key([(_key(name), name) for name in clean_files])
    partners = _by_key(
        [
            (_key(name) if _key(name) in names else _NOISE_TAG.sub("", _key(name)), path)
            for name, path in noisy_files.items()
        ]
    )
    pairs = [
        Pair(name.as_posix(), clean_files[name], partners[key])
        for key, name in names.items()
        if key in partners
    ]
    if not pairs:
        raise UserError(f"no file in {noisy} is named like one in {clean}; check the folders")
    alone = [clean_files[name] for key, name in names.items() if key not in partners]
    return pairs, alone + [path for key, path in partners.items() if key not in names]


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
