"""Short hashes by which a work directory recognises its images, even after they have moved."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from dn50_jax.data.scanning import map_in_threads
from dn50_jax.data.stored import ImageFile, StoredImage
from dn50_jax.errors import UserError

DECODED_IMAGES = 8
SAMPLED_BYTES = 4096


def of_names(groups: Sequence[Sequence[StoredImage]]) -> str:
    return _digest([[(i.file_name, i.height, i.width) for i in group] for group in groups])


def of_pixels(groups: Sequence[Sequence[StoredImage]]) -> str:
    """A hash of a few decoded images from each group, the same for a folder and its pack."""
    sample = [i for group in groups for i in group[:: len(group) // DECODED_IMAGES + 1]]
    return _digest(map_in_threads(_hash_pixels, sample, per_task=1))


def of_files(groups: Sequence[Sequence[StoredImage]]) -> str | None:
    """A hash of a little of every file, to notice one replaced file. None unless all are local."""
    images = [image for group in groups for image in group]
    paths = [i.path for i in images if isinstance(i, ImageFile) and not i.in_bucket]
    return _digest(map_in_threads(_hash_middle, paths)) if len(paths) == len(images) else None


def _hash_pixels(image: StoredImage) -> str | None:
    try:
        return hashlib.sha256(image.read().tobytes()).hexdigest()
    except UserError:
        # The loader reports a broken image when it meets it.
        return None


def _hash_middle(path: Path) -> tuple[int, str]:
    with path.open("rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - SAMPLED_BYTES) // 2)
        return length, hashlib.sha256(file.read(SAMPLED_BYTES)).hexdigest()


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
