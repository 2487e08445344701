"""A TIFF as one picture, to be scored, trained on, or converted to or from another format."""

import io
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image, TiffImagePlugin
from tifffile import PHOTOMETRIC

from dn50_jax.errors import UserError
from dn50_jax.images.formats import TIFF
from dn50_jax.images.picture import PROFILE, Metadata, Picture, PlaneHeader, present, rescaled
from dn50_jax.images.stacks import Plane, find_planes, open_tiff
from dn50_jax.pixels import split_alpha

Tag = ExifTags.Base
# The tags that a TIFF and other formats' EXIF have in common.
DESCRIPTIVE = (
    Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Orientation, Tag.Software, Tag.DateTime,
    Tag.Artist, Tag.HostComputer, Tag.Copyright,
)  # fmt: skip
DIRECTORIES = {ExifTags.IFD.Exif: "ExifTag", ExifTags.IFD.GPSInfo: "GPSTag"}
# Tags that say how the pixels are stored, or that have a field of their own in `Metadata`.
UNDERSTOOD = {
    *tifffile.TIFF.TAG_FILTERED, *DESCRIPTIVE, Tag.NewSubfileType, Tag.SubfileType, Tag.ColorMap,
    Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit, Tag.JPEGTables, Tag.YCbCrSubSampling,
    Tag.YCbCrPositioning, Tag.ReferenceBlackWhite, Tag.XMLPacket, Tag.InterColorProfile,
}  # fmt: skip
UNITS_PER_INCH: dict[int, float] = {tifffile.RESUNIT.INCH: 1, tifffile.RESUNIT.CENTIMETER: 2.54}


def size(file: BinaryIO) -> tuple[int, int]:
    with open_tiff(file) as tiff:
        return find_planes(tiff)[0].shape[:2]


def decode(file: BinaryIO) -> np.ndarray:
    with open_tiff(file) as tiff:
        first, *others = find_planes(tiff)
        if others or len(first.channels) > 1:
            count = sum(len(plane.channels) for plane in (first, *others))
            raise UserError(f"it has {count} pages or separate channels, where one is needed")
        return _as_shown(first)


def list_planes(file: BinaryIO) -> list[PlaneHeader]:
    numbers: dict[Hashable, int] = {}
    with open_tiff(file) as tiff:
        return [
            PlaneHeader(*plane.shape[:2], numbers.setdefault((plane.key, part.start), len(numbers)))
            for plane, part in _parts(tiff)
        ]


def decode_planes(file: BinaryIO, numbers: Iterable[int] | None) -> Iterator[np.ndarray]:
    with open_tiff(file) as tiff:
        parts = _parts(tiff)
        for plane, part in parts if numbers is None else (parts[number] for number in numbers):
            pixels = _as_shown(plane)
            yield pixels if plane.has_palette else split_alpha(pixels[..., part])[0]


def _parts(tiff: tifffile.TiffFile) -> list[tuple[Plane, slice]]:
    return [(plane, part) for plane in find_planes(tiff) for part in plane.channels]


def _as_shown(plane: Plane) -> np.ndarray:
    """A plane as a viewer shows it: any palette applied, black at zero, and at least 8 bits."""
    pixels, layout = plane.read(), plane.layout
    if plane.has_palette:
        colors = np.asarray(layout.colormap)
        # Some programs write 8-bit colours where the format asks for 16.
        return (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8).T[pixels[..., 0]]
    if pixels.dtype.kind == "u":
        if layout.photometric == PHOTOMETRIC.MINISWHITE:
            pixels[..., 0] = 2**layout.bitspersample - 1 - pixels[..., 0]
        if layout.bitspersample < 8:
            return rescaled(pixels, layout.bitspersample, 8)
    return pixels


def read_metadata(file: BinaryIO) -> Metadata:
    with open_tiff(file) as tiff:
        page = find_planes(tiff)[0].layout
        others = [tag for tag in page.tags if tag.code not in UNDERSTOOD]
        is_scientific = tiff.is_imagej or tiff.is_ome or tiff.is_geotiff
        extras = ["scale and axes"] if is_scientific else []
        extras += [f"tags ({', '.join(tag.name for tag in others)})"] if others else []
        # ImageJ's resolution is in a unit that only its description names.
        unit = UNITS_PER_INCH.get(page.resolutionunit) if Tag.XResolution in page.tags else None
        info = {
            "exif": _exif(file, tiff, page, has_caption=not (is_scientific or tiff.is_shaped)),
            "icc_profile": page.iccprofile,
            "xmp": page.tags[Tag.XMLPacket].astuple()[3] if Tag.XMLPacket in page.tags else b"",
            "dpi": unit and [unit * count for count in page.resolution],
        }
    return Metadata.from_info(TIFF, info, lost=tuple(extras))


def _exif(
    file: BinaryIO, tiff: tifffile.TiffFile, page: tifffile.TiffPage, *, has_caption: bool
) -> bytes:
    codes = [code for code in (*DESCRIPTIVE, *DIRECTORIES) if code in page.tags]
    source, exif = Image.Exif(), Image.Exif()
    source.endian, source.bigtiff = tiff.byteorder, tiff.is_bigtiff
    source.load_from_fp(file, page.offset)
    for code in codes:
        if code in DIRECTORIES:
            exif[code] = _directory(source, code)
        elif code in source and (has_caption or code != Tag.ImageDescription):
            # Pillow reads text as Latin-1, and would write it as ASCII.
            value = source[code]
            exif[code] = value.encode("latin-1") if isinstance(value, str) else value
    return exif.tobytes() if exif else b""


def _directory(exif: Image.Exif, code: int) -> dict[int, Any]:
    """An EXIF directory, without the one tag that is an offset into the old file."""
    return {tag: value for tag, value in exif.get_ifd(code).items() if tag != ExifTags.IFD.Interop}


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    return present({PROFILE: picture.metadata.color_code})


def encode(picture: Picture) -> bytes:
    pixels, metadata, exif = picture.pixels, picture.metadata, picture.metadata.exif_tags()
    tags: list[Any] = (
        [(Tag.XMLPacket, "B", len(metadata.xmp), metadata.xmp, True)] if metadata.xmp else []
    )
    for code in DESCRIPTIVE:
        if isinstance(value := exif.get(code), str):
            tags.append((code, "s", 0, value.encode("latin-1", "replace"), True))
        elif isinstance(value, int):
            tags.append((code, "H", 1, value, True))
    directories = {code: _directory(exif, code) for code in DIRECTORIES if code in exif}
    tags += [(DIRECTORIES[code], "I", 1, 8, True) for code in directories]
    channels = pixels.shape[-1]
    tifffile.imwrite(
        file := io.BytesIO(),
        picture.squeezed(),
        byteorder="<",
        photometric="rgb" if channels >= 3 else "minisblack",
        planarconfig="contig",
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        compression="zlib",
        compressionargs={"level": 1},
        predictor=pixels.dtype.kind != "f" and pixels.itemsize <= 4,
        iccprofile=metadata.icc or None,
        resolution=metadata.dpi,
        software=False,
        metadata=None,
        extratags=tags,
    )
    for directory, entries in directories.items():
        _append_directory(file, directory, entries)
    return file.getvalue()


def _append_directory(file: io.BytesIO, code: int, entries: dict[int, Any]) -> None:
    """Appends an EXIF directory with Pillow, since tifffile cannot, and points its tag at it."""
    directory = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II", group=code)
    directory.update(entries)
    # A directory starts at an even offset.
    file.write(bytes(file.seek(0, io.SEEK_END) % 2))
    offset = file.tell()
    file.write(directory.tobytes(offset))
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        entry = tiff.pages.first.tags[code].offset
    # The pointer follows the tag's code, type and count. tifffile's `overwrite` would instead
    # write where it points.
    file.seek(entry + 8)
    file.write(offset.to_bytes(4, "little"))
