"""Tells from folder names whether an image is for training, and which source it belongs to."""

import collections
import enum
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from dn50_jax.data.stored import StoredImage
from dn50_jax.inference.pairing import noisy_copies, without_noise_tag

MAX_NAMED_FOLDERS = 8

_LOW_RESOLUTION = re.compile(r"(^|/)((?i:\w+2K_(\w+_)?LR[^/]*)/|X[2348]/(.*/)?\d{4,7}(x\d)?\.png$)")
_LSDIR_IMAGE = re.compile(r"(^|/)\d{4}000/\d{7}\.png$")
# A word ends at anything but a letter, and where a capital begins the next.
_WORD = re.compile(r"(?i:div2k)|[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+")


def _any_of(words: str) -> re.Pattern[str]:
    """A pattern for any of these whole words, in a folder name that is lowercased and spaced."""
    return re.compile(rf"\b({words})(sets?|data(sets?)?|images|imgs|hr|gt)?\b")


_CHALLENGE = _any_of("div2k|lsdir")
_TRAINING = _any_of("train|training|trainval")
_VALIDATION = _any_of("val|valid|validation|validate")
_TEST = _any_of(
    r"tests?|testing|eval|evaluation|h[eo]ld ?out|benchmarks?|"
    r"c?bsds? (68|100)|kodak 24|^kodak$|mc ?master|urban 100|^set (5|12|14|68)$"
)
_CLEAN = _any_of("clean|gt|hr|hq|ground ?truth|originals?|noise ?free|(no|low|without) noise")
# "Sigma 35 mm" is a lens, not a noise level.
_NOISY = _any_of(r"noisy|noised?|awgn|lq|sig(ma)? \d+(?! mm)")


class Role(enum.Enum):
    """Why an image is not trained on."""

    TEST = "test images"
    VALIDATION = "validation images"
    NOISY = "noisy images"
    LOW_RESOLUTION = "low-resolution copies"


class Reason(NamedTuple):
    role: Role
    # The folder whose name gave this role.
    folder: str


def full_size(images: Collection[StoredImage]) -> list[StoredImage]:
    """The images without the low-resolution copies that DIV2K and LSDIR come with."""
    return [image for image in images if not _LOW_RESOLUTION.search(image.name)]


def originals(images: Collection[StoredImage]) -> list[StoredImage]:
    """The images without any low-resolution or noisy copies of them."""
    copies = noisy_copies([image.name for image in images])
    return [image for image in full_size(images) if image.name not in copies]


def not_for_training(
    images: Collection[StoredImage], *, trusted: bool, takes_noisy: bool = False
) -> dict[StoredImage, Reason]:
    """The images to leave out of training, and why. Validation images can still be scored on.

    `trusted` means that the user chose the top folder, so its name counts only if it is one of the
    challenge's.
    """
    copies = set() if takes_noisy else noisy_copies([image.name for image in images])

    def reason(image: StoredImage) -> Reason | None:
        folder, _, file = image.name.rpartition("/")
        if _LOW_RESOLUTION.search(image.name):
            return Reason(Role.LOW_RESOLUTION, folder)
        split, noise = _read_folders(folder, trusted)
        stem = file.rpartition(".")[0]
        if not noise and (image.name in copies or without_noise_tag(stem) != stem):
            noise = Reason(Role.NOISY, folder)
        if takes_noisy or (split and split.role is Role.TEST):
            return split
        return noise or split

    return {image: found for image in images if (found := reason(image))}


def has_one_top_folder(images: Collection[StoredImage]) -> bool:
    return len({image.name.partition("/")[0] for image in images}) == 1


@functools.lru_cache(1024)
def _read_folders(path: str, trusted: bool) -> tuple[Reason | None, Reason | None]:
    """What a path's folder names say about the split and about noise. Inner folders win."""
    split = noise = None
    is_settled, folders = False, path.split("/")
    for depth, folder in enumerate(folders):
        words, here = " ".join(_WORD.findall(folder)).lower(), "/".join(folders[: depth + 1])
        # LSDIR's validation set unpacks to val1.
        is_challenge = bool(_CHALLENGE.search(words)) or words == "val 1"
        if trusted and depth == 0 and not is_challenge:
            continue
        if not is_settled:
            if _TRAINING.search(words):
                split = None
            elif _TEST.search(words):
                split = Reason(Role.TEST, here)
            elif _VALIDATION.search(words) and not split:
                split = Reason(Role.VALIDATION, here)
            is_settled = is_challenge and split is not None and split.folder == here
        if _NOISY.search(_CLEAN.sub("", words)):
            noise = noise or Reason(Role.NOISY, here)
        elif _CLEAN.search(words):
            noise = None
    return split, noise


def describe(left_out: Mapping[StoredImage, Reason]) -> Iterator[str]:
    """A line for each reason to leave images out, with their count and folders."""
    counts = collections.Counter(left_out.values())
    for role in Role:
        if found := {reason.folder: n for reason, n in counts.items() if reason.role is role}:
            folders = ", ".join(list(found)[:MAX_NAMED_FOLDERS])
            if (more := len(found) - MAX_NAMED_FOLDERS) > 0:
                folders += f" and {more:,} more folders"
            yield f"{sum(found.values()):,} {role.value} in {folders}"


def named_after(source: str, images: Sequence[StoredImage]) -> list[StoredImage]:
    """The images in a folder named after the source, as in `DIV2K_train_HR`, or LSDIR's layout."""
    folder = re.compile(rf"(^|/){re.escape(source)}([-_ ][^/]*)?/", re.IGNORECASE)
    patterns = (folder, _LSDIR_IMAGE) if source == "lsdir" else (folder,)
    return [image for image in images if any(pattern.search(image.name) for pattern in patterns)]
