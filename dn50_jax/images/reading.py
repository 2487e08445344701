"""Reads a picture as it is stored, or says why it cannot be read."""

import contextlib
import importlib.util
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import (
    BmpImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

from dn50_jax.errors import UserError
from dn50_jax.files import is_remote, open_remote
from dn50_jax.images import formats
from dn50_jax.images.formats import Format, blaming, check_size
from dn50_jax.images.picture import Picture, PlaneHeader
from dn50_jax.pixels import split_alpha, to_8_bits

HEADER_BYTES = 2**14
SIGNATURE_BYTES = 16
_KNOWN_TO_PILLOW = {
    PngImagePlugin.PngImageFile.format: formats.PNG,
    JpegImagePlugin.JpegImageFile.format: formats.JPEG,
    TiffImagePlugin.TiffImageFile.format: formats.TIFF,
    WebPImagePlugin.WebPImageFile.format: formats.WEBP,
    BmpImagePlugin.BmpImageFile.format: formats.BMP,
}


def read_format(path: Path) -> Format:
    """The format of the content, whatever the name says."""
    with _opened(path) as (format, _):
        return format


def read_size(path: Path) -> tuple[int, int]:
    """The height and width, from the header alone. For a stack, those of its first plane."""
    with _opened(path) as (format, file):
        return _checked_size(format, file)


def read_picture(path: Path) -> Picture:
    """One grey or RGB picture, in its own sample type. A stack is refused."""
    with _opened(path) as (format, file):
        pixels = _decode(format, file)
        file.seek(0)
        return Picture(pixels, format.codec.read_metadata(file))


def read_rgb(path: Path, *, keep_depth: bool = False) -> np.ndarray:
    """One picture as RGB without its alpha, and by default with 8 bits."""
    with _opened(path) as (format, file):
        return _as_rgb(_decode(format, file), keep_depth=keep_depth)


def decode_rgb(content: bytes, name: str) -> np.ndarray:
    """As `read_rgb`, from a file's bytes. The name is for messages."""
    with blaming(name):
        file = io.BytesIO(content)
        return _as_rgb(_decode(_identify(file, ""), file), keep_depth=False)


def _as_rgb(pixels: np.ndarray, *, keep_depth: bool) -> np.ndarray:
    if not keep_depth and pixels.dtype not in (np.uint8, np.uint16):
        raise UserError(f"it has {pixels.dtype} samples; save it with 8 or 16 unsigned bits")
    color, _ = split_alpha(pixels if keep_depth else to_8_bits(pixels))
    return color if color.shape[-1] == 3 else color.repeat(3, -1)


def list_planes(path: Path) -> list[PlaneHeader]:
    """Lists a file's planes, the pictures that are denoised separately, from its header alone.

    An ordinary picture is one plane. A stack has one for each page and separate channel.
    """
    with _opened(path) as (format, file):
        if format is formats.TIFF:
            return format.codec.list_planes(file)
        return [PlaneHeader(*_checked_size(format, file), channel=0)]


def read_planes(path: Path, numbers: Iterable[int] | None = None) -> Iterator[np.ndarray]:
    """Yields the numbered planes, or all: grey or RGB without alpha, in the file's sample type."""
    with _opened(path) as (format, file):
        if format is formats.TIFF:
            yield from format.codec.decode_planes(file, numbers)
        else:
            planes = [split_alpha(_decode(format, file))[0]]
            yield from planes if numbers is None else (planes[number] for number in numbers)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Format, BinaryIO]]:
    name = path.name.lower()
    if suffix := next(filter(name.endswith, formats.UNSUPPORTED), None):
        raise UserError(f"{path}: {formats.UNSUPPORTED[suffix]}")
    with contextlib.ExitStack() as stack:
        remote = stack.enter_context(open_remote(path, HEADER_BYTES)) if is_remote(path) else None
        with blaming(path):
            file = remote or stack.enter_context(path.open("rb"))
            yield _identify(file, path.suffix.lower()), file


def _identify(file: BinaryIO, suffix: str) -> Format:
    signature = file.read(SIGNATURE_BYTES)
    file.seek(0)
    # `Image.open` would refuse photographs well under our limit, and TIFFs that it cannot decode.
    for name, format in _KNOWN_TO_PILLOW.items():
        if (accepts := Image.OPEN[name][1]) and accepts(signature):
            return format
    needs_extra = formats.SUPPORTED.get(suffix) in (formats.HEIC, formats.AVIF)
    if needs_extra or importlib.util.find_spec("pillow_heif"):
        from dn50_jax.images.codecs.heic import library

        if kind := library().get_file_mimetype(signature):
            return formats.AVIF if "avif" in kind else formats.HEIC
    try:
        other = Image.open(file).format
    except UnidentifiedImageError:
        raise ValueError(f"it holds no {formats.FORMAT_NAMES} data") from None
    raise UserError(f"it holds {other} data; save it as PNG or TIFF")


def _checked_size(format: Format, file: BinaryIO) -> tuple[int, int]:
    height, width = format.codec.size(file)
    check_size(height, width)
    return height, width


def _decode(format: Format, file: BinaryIO) -> np.ndarray:
    _checked_size(format, file)
    file.seek(0)
    return np.atleast_3d(format.codec.decode(file))
