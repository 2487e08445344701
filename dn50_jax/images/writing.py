"""Writes a picture with its depth, alpha and metadata."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyvips

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.images import png
from dn50_jax.images.picture import FORMAT_NAMES, PNG_COLOR, SUPPORTED, Picture, cause_of, to_vips

_JPEG = "jpegsave", {"Q": 97, "subsample_mode": "off"}
_TIFF = "tiffsave", {"compression": "deflate"}
_SAVERS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("pngsave", {"compression": 1, "filter": "up"}),
    ".webp": ("webpsave", {"lossless": True, "exact": True}),
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), _JPEG),
    **dict.fromkeys((".tif", ".tiff"), _TIFF),
}
_METADATA = {"exif-data": "exif", "icc-profile-data": "icc", "xmp-data": "xmp", "iptc-data": "iptc"}


def check_writable(path: Path, picture: Picture | None = None) -> None:
    """Refuses a format that is unknown, or that would lose part of the picture."""
    suffix = path.suffix.lower()
    if suffix not in SUPPORTED:
        raise UserError(f"{path}: cannot write {suffix or 'that'} files; use {FORMAT_NAMES}")
    if picture is None or suffix == ".png" or _SAVERS.get(suffix) is _TIFF:
        return
    channels, fields = picture.pixels.shape[-1], _fields(picture)
    holds_alpha = suffix == ".webp" or (suffix == ".bmp" and channels == 4)
    losses = {
        "16-bit depth": picture.pixels.dtype == np.uint16,
        "transparency": channels in (2, 4) and not holds_alpha,
        "orientation": suffix == ".bmp" and fields.get("orientation", 1) != 1,
        "colour profile": suffix == ".bmp" and "icc-profile-data" in fields,
    }
    for feature, is_lost in losses.items():
        if is_lost:
            raise UserError(f"{path} cannot hold the picture's {feature}; write PNG or TIFF")


def _fields(picture: Picture) -> dict[str, Any]:
    header = picture.header
    return {name: header.get(name) for name in header.get_fields()} if header is not None else {}


def write_picture(path: Path, picture: Picture) -> None:
    """Writes atomically, in the format that the suffix names."""
    check_writable(path, picture)
    try:
        write_atomically(path, encode(picture, path.suffix.lower()))
    except pyvips.Error as error:
        raise UserError(f"{path} could not be written ({cause_of(error)})") from None


def encode(picture: Picture, suffix: str) -> bytes:
    if suffix == ".bmp":
        order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[picture.pixels.shape[-1]]
        return cv2.imencode(suffix, np.ascontiguousarray(picture.pixels[..., order]))[1].tobytes()
    saver, options = _SAVERS[suffix]
    image, fields = to_vips(picture.pixels), _fields(picture)
    kept = {flag for field, flag in _METADATA.items() if field in fields}
    if picture.header is not None:
        image = image.copy(xres=fields["xres"], yres=fields["yres"])
        for name, value in fields.items():
            if name in (*_METADATA, "orientation", "resolution-unit") or name.startswith(
                ("exif-", "png-comment-")
            ):
                image.set_type(picture.header.get_typeof(name), name, value)
    # These can come from elsewhere in a file, but libvips writes them as EXIF.
    if fields.get("orientation", 1) != 1 or (saver == "jpegsave" and "resolution-unit" in fields):
        kept.add("exif")
    depth = fields.get("bits-per-sample", 8)
    if suffix == ".png" and image.bands == 1 and depth < 8 and "palette" not in fields:
        top = 2**depth - 1
        image = ((image * (top / 255)).rint() * (255 / top)).cast("uchar")
        options = options | {"bitdepth": depth}
    content = getattr(image, f"{saver}_buffer")(keep=":".join([*kept, "other"]), **options)
    color = bytes.fromhex(fields.get(PNG_COLOR, ""))
    return png.with_chunks(content, color) if suffix == ".png" else content
