"""Reads a picture as it is stored, or refuses it with the cause."""

import contextlib
import os
import re
import struct
from pathlib import Path

import numpy as np
import pyvips
from PIL import BmpImagePlugin, ExifTags, Image

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.files import is_remote
from dn50_jax.images import png
from dn50_jax.images.picture import (
    FORMAT_NAMES,
    PNG_COLOR,
    UNSUPPORTED,
    Picture,
    cause_of,
    to_vips,
)
from dn50_jax.pixels import split_alpha, to_8_bits

# Above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 250_000_000
HEADER_BYTES = 2**14

_TIFF_YCBCR, _TIFF_JPEG = 6, (6, 7)

# libvips would otherwise answer a second read of a changed file from its cache.
pyvips.cache_set_max(0)


def read_size(path: Path) -> tuple[int, int]:
    """The height and width, from the header alone."""
    if is_remote(path):
        return _remote_size(path)
    image = _open(path)
    return image.height, image.width


def _remote_size(path: Path) -> tuple[int, int]:
    """libvips reads local files only, and this must not fetch the whole object."""
    import fsspec

    try:
        with fsspec.open(os.fspath(path), block_size=HEADER_BYTES) as file:
            return Image.open(file).size[::-1]
    except (OSError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from None


def read_picture(path: Path) -> Picture:
    image = _open(path)
    if _loader(image) == "png":
        image = _with_png_chunks(image, path)
    try:
        pixels = _decode_jpeg(image, path) if _loader(image) == "jpeg" else image.numpy()
    except pyvips.Error as error:
        raise _unreadable(path, error) from None
    return Picture(pixels.reshape(image.height, image.width, image.bands), image)


def read_rgb(path: Path, *, keep_depth: bool = False) -> np.ndarray:
    """Any readable picture as RGB without its alpha, and by default with 8 bits."""
    pixels = read_picture(path).pixels
    color, _ = split_alpha(pixels if keep_depth else to_8_bits(pixels))
    return color if color.shape[-1] == 3 else color.repeat(3, -1)


def _open(path: Path) -> pyvips.Image:
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED:
        raise UserError(f"{path}: {suffix} files are not supported; save it as PNG or TIFF")
    try:
        image = _open_bmp(path) if suffix == ".bmp" else _open_with_vips(path)
    except (pyvips.Error, OSError, SyntaxError, struct.error) as error:
        raise _unreadable(path, error) from None
    _check_size(path, image.height, image.width)
    if image.get_n_pages() > 1:
        raise UserError(f"{path} has {image.get_n_pages()} pages or frames; save each on its own")
    if image.format not in ("uchar", "ushort"):
        raise UserError(f"{path} has {image.format} samples; save it with 8 or 16 unsigned bits")
    if image.interpretation not in ("b-w", "grey16", "srgb", "rgb", "rgb16") or image.bands > 4:
        space = f"{image.bands}-channel {image.interpretation.upper()}"
        raise UserError(f"{path} is {space}; convert it to RGB or grey")
    return image


def _source(path: Path) -> pyvips.Source:
    """Not the path itself, because libvips reads brackets in a file name as options."""
    with path.open("rb") as file:
        return pyvips.Source.new_from_descriptor(file.fileno())


def _load_jpeg(path: Path, fail_on: str) -> pyvips.Image:
    return pyvips.Image.jpegload_source(_source(path), access="sequential", fail_on=fail_on)


def _decode_jpeg(image: pyvips.Image, path: Path) -> np.ndarray:
    """libjpeg reports damage, and some cameras' harmless padding, alike as warnings."""
    try:
        return _load_jpeg(path, fail_on="warning").numpy()
    except pyvips.Error as complaint:
        pixels = image.numpy()
        log.warning("%s may be damaged, so check its result (%s)", path, cause_of(complaint))
        return pixels


def _loader(image: pyvips.Image) -> str:
    return image.get("vips-loader").partition("load")[0] if image.get_typeof("vips-loader") else ""


def _open_with_vips(path: Path) -> pyvips.Image:
    image = pyvips.Image.new_from_source(_source(path), "", access="sequential", fail_on="error")
    # An Ultra HDR photograph is a JPEG with a gain map after it.
    if (loader := _loader(image)) in ("jpeg", "uhdr"):
        return _load_jpeg(path, fail_on="error")
    if loader == "tiff":
        _check_tiff(path)
    elif loader not in ("png", "webp"):
        raise UserError(f"{path} holds {loader.upper()} data; save it as PNG or TIFF")
    return image


def _check_tiff(path: Path) -> None:
    """Two kinds of TIFF that libvips would misread."""
    tags, names = Image.Exif(), ExifTags.Base
    with path.open("rb") as file:
        tags.load_from_fp(file)
        description = str(tags.get(names.ImageDescription, ""))
        is_ycbcr = tags.get(names.PhotometricInterpretation) == _TIFF_YCBCR
        if is_ycbcr and tags.get(names.Compression) not in _TIFF_JPEG:
            raise UserError(f"{path} is YCbCr; convert it to RGB or grey")
    if (stack := re.match(r"ImageJ=.*\bimages=(\d+)", description, re.S)) and int(stack[1]) > 1:
        raise UserError(f"{path} has {stack[1]} pages or frames; save each on its own")


def _with_png_chunks(image: pyvips.Image, path: Path) -> pyvips.Image:
    chunks, image = png.read_chunks(path), image.copy()
    if png.ANIMATION in chunks:
        raise UserError(f"{path} is animated; save each frame on its own")
    if png.EXIF in chunks and not image.get_typeof("exif-data"):
        exif, content = Image.Exif(), b"Exif\0\0" + png.body(chunks[png.EXIF])
        with contextlib.suppress(SyntaxError, struct.error):
            exif.load(content)
        image.set_type(pyvips.GValue.blob_type, "exif-data", content)
        orientation = exif.get(ExifTags.Base.Orientation)
        if isinstance(orientation, int):
            image.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    color = b"".join(chunks.get(kind, b"") for kind in png.COLOR)
    image.set_type(pyvips.GValue.gstr_type, PNG_COLOR, color.hex())
    return image


def _open_bmp(path: Path) -> pyvips.Image:
    """BMP is the one format that libvips lacks."""
    with BmpImagePlugin.BmpImageFile(path) as bitmap:
        _check_size(path, bitmap.height, bitmap.width)
        mode = {"1": "L", "P": "RGB"}.get(bitmap.mode, bitmap.mode)
        return to_vips(np.atleast_3d(np.asarray(bitmap.convert(mode))))


def _check_size(path: Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UserError(f"{path} is {width}×{height}, past the limit of {limit}; cut it into parts")


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is not a readable {FORMAT_NAMES} image ({cause_of(error)})")
