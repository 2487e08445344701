"""Reading and writing image files, with their depth, alpha and metadata."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from PIL import BmpImagePlugin, Image

from dn50_jax import png
from dn50_jax.errors import UserError
from dn50_jax.files import replacing
from dn50_jax.pixels import split_alpha, to_8_bits

# Above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 250_000_000

_JPEG = "jpegsave", {"Q": 97, "subsample_mode": "off"}
_TIFF = "tiffsave", {"compression": "deflate"}
_SAVERS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("pngsave", {"compression": 1, "filter": "up"}),
    ".webp": ("webpsave", {"lossless": True, "exact": True}),
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), _JPEG),
    **dict.fromkeys((".tif", ".tiff"), _TIFF),
}
_LOADERS = ("pngload", "jpegload", "tiffload", "webpload")
SUPPORTED = (*_SAVERS, ".bmp")
_SUPPORTED_NAMES = "PNG, JPEG, TIFF, WebP or BMP"
# Pictures all the same: passing over them in silence would look like success.
_UNSUPPORTED = (
    ".heic", ".heif", ".avif", ".jxl", ".jp2", ".gif", ".psd", ".exr", ".hdr", ".tga", ".ppm",
    ".pgm", ".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef",
)  # fmt: skip
_METADATA = {"exif-data": "exif", "icc-profile-data": "icc", "xmp-data": "xmp", "iptc-data": "iptc"}
_PNG_COLOR = "png-color-chunks"

# libvips would otherwise answer a second read of a changed file from its cache.
pyvips.cache_set_max(0)


@dataclasses.dataclass(frozen=True)
class Picture:
    # (height, width, channels) as stored, uint8 or uint16: grey or RGB, then any alpha.
    pixels: np.ndarray
    # Holds the metadata of the file that the pixels came from.
    header: pyvips.Image | None = None

    def with_pixels(self, pixels: np.ndarray) -> "Picture":
        return Picture(pixels, self.header)


def find_images(folder: Path) -> list[Path]:
    """The pictures under a folder, readable or not, in order. Hidden files are passed over."""

    def walk(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        if (real := directory.resolve()) in ancestors:
            return
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                yield from walk(Path(entry.path), ancestors | {real})
            elif entry.name.lower().endswith(SUPPORTED + _UNSUPPORTED):
                yield Path(entry.path)

    return list(walk(folder, frozenset()))


def images_at(path: Path) -> dict[Path, Path]:
    """A folder's pictures by their paths within it, or one file by its name."""
    if not path.exists():
        raise UserError(f"{path} does not exist; check the path")
    if not path.is_dir():
        return {Path(path.name): path}
    if not (found := find_images(path)):
        raise UserError(f"{path} holds no images; give a folder of {_SUPPORTED_NAMES} files")
    return {file.relative_to(path): file for file in found}


def read_size(path: Path) -> tuple[int, int]:
    """The height and width, from the header alone."""
    image = _open(path)
    return image.height, image.width


def read_picture(path: Path) -> Picture:
    image = _open(path)
    try:
        pixels = image.numpy().reshape(image.height, image.width, image.bands)
    except pyvips.Error as error:
        raise _unreadable(path, error) from None
    return Picture(pixels, image)


def read_rgb(path: Path) -> np.ndarray:
    """Any readable picture as 8-bit RGB, without its alpha."""
    color, _ = split_alpha(to_8_bits(read_picture(path).pixels))
    return color if color.shape[-1] == 3 else color.repeat(3, -1)


def _open(path: Path) -> pyvips.Image:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise UserError(f"{path}: {suffix} files are not supported; save it as PNG or TIFF")
    try:
        image = _open_bmp(path) if suffix == ".bmp" else _open_with_vips(path)
    except (pyvips.Error, OSError, SyntaxError) as error:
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


def _open_with_vips(path: Path) -> pyvips.Image:
    # A source, because libvips reads brackets in a file name as options.
    with path.open("rb") as file:
        source = pyvips.Source.new_from_descriptor(file.fileno())
    image = pyvips.Image.new_from_source(source, "", access="sequential", fail_on="error")
    if not (loader := image.get("vips-loader")).startswith(_LOADERS):
        kind = loader.partition("load")[0].upper()
        raise UserError(f"{path} holds {kind} data, which is not supported; save it as PNG or TIFF")
    if loader.startswith("pngload"):
        with path.open("rb") as file:
            chunks = png.leading_chunks(file)
        if png.ANIMATION in chunks:
            raise UserError(f"{path} is animated; save each frame on its own")
        image = image.copy()
        image.set_type(pyvips.GValue.gstr_type, _PNG_COLOR, b"".join(chunks.values()).hex())
    return image


def _open_bmp(path: Path) -> pyvips.Image:
    """BMP is the one format that libvips lacks."""
    with BmpImagePlugin.BmpImageFile(path) as bitmap:
        _check_size(path, bitmap.height, bitmap.width)
        mode = {"1": "L", "P": "RGB"}.get(bitmap.mode, bitmap.mode)
        return _to_vips(np.atleast_3d(np.asarray(bitmap.convert(mode))))


def _check_size(path: Path, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UserError(f"{path} is {width}×{height}, past the limit of {limit}; cut it into parts")


def _unreadable(path: Path, error: Exception) -> UserError:
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    cause = lines[-1].strip() if lines else type(error).__name__
    return UserError(f"{path} is not a readable {_SUPPORTED_NAMES} image ({cause})")


def _to_vips(pixels: np.ndarray) -> pyvips.Image:
    spaces = ("b-w", "srgb") if pixels.dtype == np.uint8 else ("grey16", "rgb16")
    return pyvips.Image.new_from_array(pixels, interpretation=spaces[pixels.shape[-1] >= 3])


def check_writable(path: Path, picture: Picture | None = None) -> None:
    """Refuses a format that is unknown, or that would lose part of the picture."""
    suffix = path.suffix.lower()
    if suffix not in SUPPORTED:
        raise UserError(f"{path}: cannot write {suffix or 'that'} files; use {_SUPPORTED_NAMES}")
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
    with replacing(path) as partial:
        if path.suffix.lower() == ".bmp":
            pixels = picture.pixels
            Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(
                partial, "BMP"
            )
            return
        try:
            partial.write_bytes(encode(picture, path.suffix.lower()))
        except pyvips.Error as error:
            raise UserError(
                f"{path} could not be written ({' '.join(str(error).split())})"
            ) from None


def encode(picture: Picture, suffix: str) -> bytes:
    saver, options = _SAVERS[suffix]
    image, fields = _to_vips(picture.pixels), _fields(picture)
    kept = {flag for field, flag in _METADATA.items() if field in fields}
    if picture.header is not None:
        image = image.copy(xres=fields["xres"], yres=fields["yres"])
        for name, value in fields.items():
            if name in (*_METADATA, "orientation", "resolution-unit") or name.startswith(
                ("exif-", "png-comment-")
            ):
                image.set_type(picture.header.get_typeof(name), name, value)
    # A TIFF states its orientation without EXIF, and the other formats cannot.
    if fields.get("orientation", 1) != 1:
        kept.add("exif")
    depth = fields.get("bits-per-sample", 8)
    if suffix == ".png" and image.bands == 1 and depth < 8 and "palette" not in fields:
        top = 2**depth - 1
        image = ((image * (top / 255)).rint() * (255 / top)).cast("uchar")
        options = options | {"bitdepth": depth}
    content = getattr(image, f"{saver}_buffer")(keep=":".join([*kept, "other"]), **options)
    color = bytes.fromhex(fields.get(_PNG_COLOR, ""))
    return png.with_chunks(content, color) if suffix == ".png" else content
