"""Writes a picture with its depth, alpha and metadata, and says what a format would leave out."""

import dataclasses
from pathlib import Path

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.files import replacing
from dn50_jax.images import xmp
from dn50_jax.images.formats import FORMAT_NAMES, SUPPORTED, TIFF, Format, blaming
from dn50_jax.images.picture import ORIENTATION, PROFILE, TRANSPARENCY, Picture, present


def format_named_by(path: Path) -> Format:
    if (suffix := path.suffix.lower()) not in SUPPORTED:
        raise UserError(f"{path}: cannot write {suffix or 'that'} files; use {FORMAT_NAMES}")
    return SUPPORTED[suffix]


def check_writable(
    path: Path, picture: Picture | None = None, format: Format | None = None
) -> list[str]:
    """Refuses a format that would change how the picture looks.

    Returns the metadata it would lose.
    """
    format = format or format_named_by(path)
    if picture is None:
        return []
    pixels, metadata = picture.pixels, picture.metadata
    is_plain = pixels.dtype in (np.uint8, np.uint16)
    bits = metadata.bits or 8 * pixels.itemsize
    vital = present(
        {
            f"{pixels.dtype} samples": not is_plain and format is not TIFF,
            f"{bits}-bit depth": bits > format.bits,
            TRANSPARENCY: pixels.shape[-1] in (2, 4) and not format.has_alpha,
            "size": max(pixels.shape[:2]) > format.longest_side,
        }
    )
    missing = vital or format.codec.cannot_hold(picture)
    vital = vital or tuple(name for name in missing if name in (ORIENTATION, PROFILE, TRANSPARENCY))
    if vital:
        cure = "TIFF" if not is_plain else "PNG" if metadata.color_code else "PNG or TIFF"
        raise UserError(f"{path} cannot hold the picture's {vital[0]}; write {cure}")
    return [*missing, *metadata.lost, *(() if format is metadata.format else metadata.extras)]


def write_picture(path: Path, picture: Picture, format: Format | None = None) -> None:
    """Writes atomically, by default in the format that the suffix names."""
    format = format or format_named_by(path)
    check_writable(path, picture, format)
    with blaming(path, "could not be written"), replacing(path, can_be_redone=True) as partial:
        partial.write_bytes(encode(picture, format.suffixes[0]))


def encode(picture: Picture, suffix: str) -> bytes:
    format, metadata = SUPPORTED[suffix], picture.metadata
    if format is not metadata.format:
        metadata = dataclasses.replace(
            metadata, template=None, xmp=xmp.without_attachments(metadata.xmp)
        )
    return format.codec.encode(Picture(picture.pixels, metadata))
