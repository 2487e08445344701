"""Finds the planes of a TIFF, which are read one at a time, and what their channels mean."""

import contextlib
import contextvars
import dataclasses
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from dn50_jax.errors import UserError
from dn50_jax.images import ome
from dn50_jax.images.formats import RAW_ADVICE, check_size

type Page = TiffPage | TiffFrame

GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
JPEG_CODECS = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
# tifffile's letters for the axes that hold different signals: channel, sample and wavelength.
CHANNEL_AXES = "CSE"
# An unnamed last axis up to this length is taken for channels, and not a picture's width.
MOST_UNNAMED_CHANNELS = 8
# Adjacent colours of a look-up table such as "Fire" differ by less than this fraction of white.
LARGEST_RAMP_STEP = 1 / 8
# tifffile logs these as errors, but they do not harm the pixels that are there: an unreadable tag,
# or metadata that lists planes which lie in other files or were never acquired.
HARMLESS = re.compile(r"TiffTag|OME series (is missing|contains)|MMStack is missing|NDTiff\.index")

_complaints: contextvars.ContextVar[list[str]] = contextvars.ContextVar("complaints")


def _collect(record: logging.LogRecord) -> bool:
    """Collects tifffile's logged errors. It only logs a truncated file, and then reads on."""
    if (complaints := _complaints.get(None)) is None:
        return True
    message = record.getMessage()
    if record.levelno >= logging.ERROR and not HARMLESS.search(message):
        complaints.append(message.rpartition("> ")[2])
    return False


tifffile.logger().addFilter(_collect)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield
    finally:
        _complaints.reset(token)
    if complaints:
        raise ValueError(complaints[0])


def open_tiff(file: Path | BinaryIO, *, writable: bool = False) -> TiffFile:
    """Opens one TIFF alone, even if its OME metadata joins it to other files."""
    options: dict[str, Any] = {"mode": "r+b" if writable else "rb", "offset": 0}
    with _refusing_damage():
        tiff = TiffFile(file, _multifile=False, **options)
        if ome.NAMING not in (xml := tiff.ome_metadata or ""):
            return tiff
        tiff.close()
        return TiffFile(file, omexml=ome.own_part(xml, tiff.filename), _multifile=False, **options)


@dataclasses.dataclass(frozen=True)
class Plane:
    # Usually one page. An array saved with its channels as the last axis has a page for each row.
    pages: Sequence[Page]
    # Identifies the series and the channel. All planes of one channel have the same key.
    key: tuple[int, ...]
    # Whether the samples are palette indices, whose numerical order means nothing.
    has_palette: bool = False
    # The same plane in the lower levels of a pyramid.
    reductions: Sequence[Page] = ()

    @property
    def layout(self) -> TiffPage:
        """The page whose tags say how this plane is stored."""
        return layout_of(self.pages[0])

    @property
    def shape(self) -> tuple[int, int, int]:
        page = self.layout
        if len(self.pages) > 1:
            return len(self.pages), page.imagelength, page.imagewidth
        return page.imagelength, page.imagewidth, page.samplesperpixel

    @property
    def channels(self) -> list[slice]:
        """The groups of samples to denoise together: grey or RGB with alpha, then each extra."""
        colors, count = 1 if self.layout.photometric in GREY else 3, self.shape[-1]
        # Old programs wrote RGBA without saying what the fourth sample is.
        extras = self.layout.extrasamples or [EXTRASAMPLE.UNASSALPHA] * ((colors, count) == (3, 4))
        alphas = {colors + n for n, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED}
        others = (slice(n, n + 1) for n in range(colors, count) if n not in alphas)
        return [slice(0, colors + (colors in alphas)), *others]

    @property
    def no_data(self) -> float | None:
        """The value with which a GeoTIFF marks places that were not measured."""
        return self.layout.nodata if "GDAL_NODATA" in self.layout.tags else None

    def read(self) -> np.ndarray:
        """The pixels as they are stored, of shape (height, width, samples)."""
        parts = [_read_page(page) for page in self.pages]
        return parts[0] if len(parts) == 1 else np.stack(parts)[..., 0]


def layout_of(page: Page) -> TiffPage:
    assert page.keyframe is not None
    return page.keyframe


def _read_page(page: Page) -> np.ndarray:
    with _refusing_damage():
        stored = page.asarray(squeeze=False)
    # The axes of `stored` are planar samples, depth, height, width and interleaved samples.
    pixels = np.moveaxis(stored[:, 0], 0, -1).reshape(*stored.shape[2:4], -1)
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels


def find_planes(tiff: TiffFile) -> list[Plane]:
    """Every plane except previews and masks. A damaged or unsupported file is refused."""
    if tiff.is_dng:
        raise UserError(RAW_ADVICE)
    with _refusing_damage():
        groups = [group for series in tiff.series for group in _with_reductions(series)]
        pictures = [group for group in groups if not _is_aside(group[0].keyframe)] or groups
        planes = [p for n, group in enumerate(pictures) for p in _planes(tiff, n, *group)]
        # Metadata may describe fewer pages than the file has.
        listed = {
            page.treeindex
            for series in tiff.series
            for level in series.levels
            for page in level
            if page is not None and page.parent is tiff
        }
        for index in range(len(tiff.pages)):
            if (index,) not in listed and not _is_aside(page := tiff.pages.get(index).aspage()):
                _check_kind(page)
                planes.append(Plane([page], (-1, index), _has_palette(page)))
    for plane in planes:
        for part in plane.pages:
            _check_whole(tiff, part)
    if not planes:
        raise ValueError("it has no pages")
    imagej = tiff.imagej_metadata or {}
    per_page = min(imagej.get("channels", 1), planes[0].layout.samplesperpixel)
    if imagej.get("images", 1) > len(planes) * per_page:
        raise ValueError(f"it states {imagej['images']} pages, and has {len(planes)}")
    return planes


def _is_aside(page: TiffPage) -> bool:
    return page.is_reduced or page.is_mask


def _with_reductions(series: TiffPageSeries) -> list[list[TiffPageSeries]]:
    """Groups a series with its true pyramid levels, and splits the others off.

    tifffile takes any page of half the size for a level, but it may be another picture.
    """
    first, *levels = series.levels
    reduced = [level for level in levels if level.keyframe.is_reduced]
    return [[first, *reduced], *([level] for level in levels if not level.keyframe.is_reduced)]


def _planes(
    tiff: TiffFile, number: int, series: TiffPageSeries, *levels: TiffPageSeries
) -> Iterator[Plane]:
    layout, pages = series.keyframe, _pages(tiff, series)
    _check_kind(layout)
    rows = series.shape[-3] if _has_channels_last(series) else 1
    check_size(layout.imagelength, layout.imagewidth if rows == 1 else rows)
    pyramid = [
        _pages(tiff, level)
        for level in levels
        if (len(level), level.dtype, level.keyframe.samplesperpixel)
        == (len(pages), series.dtype, layout.samplesperpixel)
        and not _has_palette(level.keyframe)
    ]
    # The leading axes index the planes, and the others lie within a plane.
    count, has_palette = len(pages) // rows, _has_palette(layout)
    leading = next((n for n in range(series.ndim) if math.prod(series.shape[:n]) == count), 0)
    for index in range(count):
        own = [page for page in pages[index * rows : (index + 1) * rows] if page is not None]
        place = np.unravel_index(index, series.shape[:leading]) if leading else ()
        channel = (
            int(n) for n, axis in zip(place, series.axes, strict=False) if axis in CHANNEL_AXES
        )
        reductions = [page for level in pyramid if (page := level[index]) is not None]
        # An acquisition that was stopped early lacks some planes.
        if own:
            yield Plane(own, (number, *channel), has_palette, reductions)


def _pages(tiff: TiffFile, series: TiffPageSeries) -> list[Page | None]:
    if not series.is_truncated:
        return [page if page is not None and page.parent is tiff else None for page in series]
    # Past 4 GiB, ImageJ describes only the first page, and the others follow its pixels.
    layout, start = series.keyframe, series.keyframe.dataoffsets[0]
    return [
        TiffFrame(tiff, 0, keyframe=layout, dataoffsets=(offset,), databytecounts=(layout.nbytes,))
        for offset in range(start, start + series.nbytes, layout.nbytes)
    ]


def _has_channels_last(series: TiffPageSeries) -> bool:
    """Whether this is a (height, width, channels) array that tifffile saved as a page per row."""
    if series.ndim < 3 or series.shape[-2:] != series.keyframe.shape:
        return False
    if series.axes[-3:-1] in ("YX", "XY"):
        return True
    is_narrow = series.shape[-1] <= MOST_UNNAMED_CHANNELS < min(series.shape[-3:-1])
    return series.axes.endswith("QYX") and is_narrow


def _has_palette(page: TiffPage) -> bool:
    """Whether the samples are true palette indices.

    ImageJ stores 8-bit intensities with a palette too, but that palette is a smooth ramp.
    """
    if page.photometric != PHOTOMETRIC.PALETTE:
        return False
    if not (page.parent.is_imagej or page.parent.is_ome) or page.colormap is None:
        return True
    # Some ramps mark black and white with colours of their own.
    steps = np.diff(page.colormap[:, 1:-1].astype(int))
    return np.abs(steps).max() > LARGEST_RAMP_STEP * 2**16


def _check_kind(page: TiffPage) -> None:
    space = page.photometric
    if space in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise UserError(RAW_ADVICE)
    # The JPEG decoder turns interleaved YCbCr into RGB.
    is_jpeg = page.compression in JPEG_CODECS and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    if space not in (*GREY, PHOTOMETRIC.RGB) and not (space == PHOTOMETRIC.YCBCR and is_jpeg):
        names: dict[int, str] = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr"}
        name = names.get(space) or getattr(space, "name", "in an unknown colour space")
        raise UserError(f"it is {name}; convert it to RGB or grey")
    dtype, bits = page.dtype, page.bitspersample
    is_whole = dtype is not None and dtype.kind in "if" and bits == 8 * dtype.itemsize
    if not (is_whole or (dtype is not None and dtype.kind in "bu" and isinstance(bits, int))):
        raise UserError(f"its {bits}-bit samples are of a rare kind; save it with 16 or 32 bits")
    if page.imagedepth > 1:
        raise UserError("it is tiled in depth; save it with one page for each slice")


def _check_whole(tiff: TiffFile, page: Page) -> None:
    """Refuses a page with missing pixels, which tifffile would fill with black.

    Only GeoTIFFs leave tiles out on purpose.
    """
    layout, size = layout_of(page), tiff.filehandle.size
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if any(offset + count > size for offset, count in segments):
        raise ValueError("it is cut short")
    is_missing = not layout.is_contiguous and len(segments) < math.prod(layout.chunked)
    if is_missing or not (tiff.is_geotiff or all(offset and count for offset, count in segments)):
        raise ValueError("part of its pixels is missing")
