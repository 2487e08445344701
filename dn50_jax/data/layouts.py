"""Tells an image's role from its name, in the layouts that DIV2K, LSDIR and TFDS have."""

import re
from collections.abc import Sequence

from dn50_jax.data.scanning import scan
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError

_LOW_RESOLUTION = re.compile(r"(^|/)((?i:\w+2K_(\w+_)?LR[^/]*)/|X[2348]/(.*/)?\d{4,7}(x\d)?\.png$)")
_VALIDATION = re.compile(
    r"(^|/)(DIV2K_(valid|test)_HR|val1/HR|HR/val|tfds/[^/]+/validation)/", re.IGNORECASE
)
_OTHER_HELD_OUT = re.compile(r"(^|/)(DIV2K_(valid|test)[^/]*|val1)/", re.IGNORECASE)
_LSDIR_IMAGE = re.compile(r"(^|/)\d{4}000/\d{7}\.png$")


def is_validation(image: StoredImage) -> bool:
    return bool(_VALIDATION.search(image.name))


def is_held_out(image: StoredImage) -> bool:
    """A validation or test image, or a noisy copy of one."""
    return is_validation(image) or bool(_OTHER_HELD_OUT.search(image.name))


def full_size_images(location: str) -> list[StoredImage]:
    """Without the low-resolution copies that DIV2K and LSDIR come with."""
    images = [image for image in scan(location) if not _LOW_RESOLUTION.search(image.name)]
    if not images:
        raise UserError(f"{location} holds no usable images: all are low-resolution copies")
    return images


def named_after(source: str, images: Sequence[StoredImage]) -> list[StoredImage]:
    """Those in a folder named after the source, as `DIV2K_train_HR` is, or in LSDIR's layout."""
    folder = re.compile(rf"(^|/){re.escape(source)}([-_ ][^/]*)?/", re.IGNORECASE)
    patterns = (folder, _LSDIR_IMAGE) if source == "lsdir" else (folder,)
    return [image for image in images if any(pattern.search(image.name) for pattern in patterns)]
