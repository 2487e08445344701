"""Decides where each input's result goes, so that nothing is overwritten by accident."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dn50_jax.errors import UserError
from dn50_jax.files import check_can_write, check_local
from dn50_jax.images import SUPPORTED, images_at
from dn50_jax.inference.own_results import check_replaceable
from dn50_jax.inference.pairing import without_noise_tag


class Transfer(NamedTuple):
    source: Path
    target: Path

    def replaces_source(self) -> bool:
        return self.target.exists() and self.target.samefile(self.source)


def plan_transfers(
    inputs: Sequence[Path],
    output: Path,
    *,
    suffix: str | None = None,
    drop_noise_tag: bool = False,
    overwrite: bool = False,
    skip_existing: bool = False,
) -> list[Transfer]:
    """Pairs each input file with its target.

    A single file goes to the file `output`. Anything else keeps its relative path under the folder
    `output`.
    """
    check_local(output)
    found = {path: images_at(path) for path in inputs}
    # In a folder name such as sigma0.5, the dot does not start a file suffix.
    names_a_file = output.suffix[1:2].isalpha() and not output.is_dir()
    if len(inputs) == 1 and inputs[0].is_file() and names_a_file:
        transfers = [Transfer(inputs[0], output)]
    elif names_a_file and output.suffix.lower() in SUPPORTED:
        raise UserError(f"{output} is a file's name, where the results need a folder")
    else:
        transfers = [
            Transfer(source, target.with_suffix(suffix) if suffix else target)
            for path, files in found.items()
            for source, target in _mirror(path, files, output, by_name=len(found) > 1)
        ]
        if drop_noise_tag:
            transfers = [Transfer(s, t.with_stem(without_noise_tag(t.stem))) for s, t in transfers]
    _check_distinct(transfers)
    if skip_existing:
        transfers = [transfer for transfer in transfers if not transfer.target.exists()]
    targets = [transfer.target for transfer in transfers]
    check_can_write(targets)
    if not overwrite:
        _check_spares_inputs(transfers)
        check_replaceable(targets)
    return transfers


def plan_submission(inputs: Sequence[Path], output: Path, *, overwrite: bool) -> list[Transfer]:
    """Pairs each picture with its name in the challenge's zip, a flat archive of PNGs."""
    check_local(output)
    entries = [
        Transfer(source, Path(f"{without_noise_tag(source.stem)}.png"))
        for path in inputs
        for source in images_at(path).values()
    ]
    _check_distinct(entries)
    check_can_write([output])
    if not overwrite:
        check_replaceable([output])
    return list(dict.fromkeys(entries))


def _check_spares_inputs(transfers: Sequence[Transfer]) -> None:
    inputs = {_identity(transfer.source) for transfer in transfers} - {None}
    for _, target in transfers:
        if _identity(target) in inputs:
            raise UserError(f"{target} is among the inputs; choose another output")


def _mirror(path: Path, files: dict[Path, Path], output: Path, *, by_name: bool) -> list[Transfer]:
    root, results = path.resolve(), output.resolve()
    folder = output / root.name if by_name and path.is_dir() else output
    return [
        Transfer(file, folder / relative)
        for relative, file in files.items()
        # Earlier results, inside the input folder, are not denoised a second time.
        if not (root in results.parents and results in (root / relative).parents)
    ]


def _identity(path: Path) -> tuple[int, int] | None:
    """Identifies a file, whatever link or spelling of its name leads to it.

    None if it is missing.
    """
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _check_distinct(transfers: Sequence[Transfer]) -> None:
    sources: dict[str, Path] = {}
    for source, target in transfers:
        # Names that differ only in case or accent form are one file on many disks.
        other = sources.setdefault(unicodedata.normalize("NFC", str(target)).casefold(), source)
        if other != source:
            raise UserError(f"{other} and {source} would both be saved as {target}; rename one")
