"""Puts new pixels into a copy of a TIFF, so that every tag and directory stays as it was."""

import collections
import contextlib
import io
import itertools
import shutil
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from dn50_jax.errors import UserError
from dn50_jax.files import replacing
from dn50_jax.images import ome
from dn50_jax.images.formats import blaming
from dn50_jax.images.stacks import Page, Plane, layout_of, open_tiff

# Any other compression becomes Deflate, because it is lossy or cannot be written.
KEPT_COMPRESSIONS = (
    COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS, COMPRESSION.LZMA, COMPRESSION.ZSTD,
)  # fmt: skip
# These tags belong to the replaced compressions, and libtiff complains if they remain.
OBSOLETE_TAGS = (
    "JPEGTables", "LercParameters", "ReferenceBlackWhite", "YCbCrCoefficients",
    "YCbCrPositioning", "YCbCrSubSampling",
)  # fmt: skip
CLASSIC_BYTES = 2**32
# The offset and length of each strip or tile.
type Segments = list[tuple[int, int]]


def remarks_on(planes: Sequence[Plane]) -> list[str]:
    """Warnings about ways in which the rewritten file may surprise the user."""
    layouts = [plane.layout for plane in planes]
    lossy = {COMPRESSION(page.compression).name for page in layouts if not _keeps_compression(page)}
    remarks = [f"is compressed with Deflate, in place of {name}" for name in sorted(lossy)]
    if any("ImageSourceData" in page.tags for page in layouts):
        remarks.append("has Photoshop's layers, which are still noisy; flatten the original first")
    return remarks


class Rewriter:
    """Writes new pixels into a copy of the file that the planes came from."""

    def __init__(self, file: BinaryIO, planes: Sequence[Plane]) -> None:
        pages = [page for plane in planes for page in (*plane.pages, *plane.reductions)]
        self._file = file
        self._uses = collections.Counter(offset for page in pages for offset in page.dataoffsets)
        self.moved: list[tuple[Page, Segments]] = []
        self.is_changed = False

    def write(self, plane: Plane, pixels: np.ndarray, *, is_changed: bool) -> None:
        self.is_changed |= is_changed
        # Readers expect one compression for all pages of a series.
        pages = (*plane.pages, *plane.reductions)
        if not is_changed and all(_keeps_compression(layout_of(page)) for page in pages):
            return
        parts = [pixels] if len(plane.pages) == 1 else list(pixels[..., None])
        for page, part in zip(plane.pages, parts, strict=True):
            self._write_page(page, part)
        for page in plane.reductions:
            self._write_page(page, _reduced(pixels, layout_of(page), plane))

    def _write_page(self, page: Page, pixels: np.ndarray) -> None:
        layout = layout_of(page)
        chunks = _encode(layout, pixels)
        if layout.is_final:
            self._file.seek(page.dataoffsets[0])
            self._file.writelines(chunks)
            return
        old = zip(page.dataoffsets, page.databytecounts, strict=True)
        # Some writers store identical tiles only once, and that shared space cannot be reused.
        free = [(offset, count) for offset, count in old if offset and self._uses[offset] == 1]
        self.moved.append((page, _place(self._file, chunks, free)))


@contextlib.contextmanager
def rewriting(source: Path, target: Path, planes: Sequence[Plane]) -> Iterator[Rewriter]:
    """Yields a `Rewriter`. The target appears only once the block has succeeded.

    If no plane has changed, the target keeps even a compression that would have been replaced.
    """
    with replacing(target, can_be_redone=True) as partial:
        shutil.copyfile(source, partial)
        with partial.open("r+b") as file:
            yield (rewriter := Rewriter(file, planes))
        with blaming(target, "could not be written"):
            if rewriter.moved and rewriter.is_changed:
                _point_tags(partial, rewriter.moved)
            elif rewriter.moved:
                shutil.copyfile(source, partial)
            if source.name != target.name:
                _rename(partial, source.name, target.name)


def _encode(layout: TiffPage, pixels: np.ndarray) -> list[bytes]:
    """The page's strips or tiles, in the order and the form that its tags state."""
    height, width, samples = pixels.shape
    pixels = pixels.astype(pixels.dtype.newbyteorder(layout.parent.byteorder), copy=False)
    is_planar = layout.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    layers = np.split(pixels, samples, axis=-1) if is_planar else [pixels]
    if layout.is_final:
        return [layer.tobytes() for layer in layers]
    rows, columns = layout.tile[-2:] if layout.tile else (layout.rowsperstrip, width)
    compression = layout.compression if _keeps_compression(layout) else COMPRESSION.ADOBE_DEFLATE
    compress = tifffile.TIFF.COMPRESSORS[compression]
    chunks = []
    content: bytes | bytearray | memoryview | np.ndarray
    for layer, top, left in itertools.product(
        layers, range(0, height, rows), range(0, width, columns)
    ):
        block = layer[top : top + rows, left : left + columns]
        if layout.is_tiled:
            block = np.pad(
                block, [(0, rows - block.shape[0]), (0, columns - block.shape[1]), (0, 0)]
            )
        block = tifffile.TIFF.PREDICTORS[layout.predictor](np.ascontiguousarray(block), axis=-2)
        if layout.bitspersample != 8 * block.itemsize:
            native = block.astype(block.dtype.newbyteorder("="))
            content = imagecodecs.packints_encode(
                native, layout.bitspersample, runlen=block[0].size
            )
        else:
            content = block.tobytes()
        # PackBits is applied to each row alone.
        if layout.compression == COMPRESSION.PACKBITS:
            content = np.frombuffer(content, np.uint8).reshape(len(block), -1)
        content = compress(content)
        chunks.append(imagecodecs.bitorder_encode(content) if layout.fillorder == 2 else content)
    return chunks


def _keeps_compression(layout: TiffPage) -> bool:
    return layout.compression in KEPT_COMPRESSIONS


def _place(file: BinaryIO, chunks: list[bytes], old: Segments) -> Segments:
    """Writes the chunks over the old ones as far as they fit, and the rest at the file's end."""
    gaps: collections.deque[list[int]] = collections.deque()
    for offset, count in sorted(old):
        file.seek(offset)
        file.write(bytes(count))
        if gaps and gaps[-1][1] == offset:
            gaps[-1][1] += count
        else:
            gaps.append([offset, offset + count])
    if gaps and gaps[-1][1] == file.seek(0, io.SEEK_END):
        file.truncate(gaps.pop()[0])
    new = []
    for chunk in chunks:
        while gaps and gaps[0][0] + len(chunk) > gaps[0][1]:
            gaps.popleft()
        new.append((file.seek(gaps[0][0]) if gaps else file.seek(0, io.SEEK_END), len(chunk)))
        file.write(chunk)
        if gaps:
            gaps[0][0] += len(chunk)
    return new


def _point_tags(path: Path, moved: list[tuple[Page, Segments]]) -> None:
    """Makes each page's tags say where its pixels now lie, and how they are compressed."""
    with open_tiff(path, writable=True) as tiff:
        if not tiff.is_bigtiff and tiff.filehandle.size >= CLASSIC_BYTES:
            raise UserError("the result passes the 4 GiB that a TIFF holds; save it as BigTIFF")
        for old, segments in moved:
            tiff.filehandle.seek(old.offset)
            page = TiffPage(tiff, old.treeindex)
            kind = "Tile" if "TileOffsets" in page.tags else "Strip"
            offsets, counts = zip(*segments, strict=True)
            for name, values in ((f"{kind}Offsets", offsets), (f"{kind}ByteCounts", counts)):
                wider = "Q" if max(values) >= CLASSIC_BYTES else "I"
                fits = max(values) < 256 ** (page.tags[name].valuebytecount // len(values))
                page.tags[name].overwrite(values, dtype=None if fits else wider)
            if page.photometric == PHOTOMETRIC.YCBCR:
                page.tags["PhotometricInterpretation"].overwrite(PHOTOMETRIC.RGB)
            if not _keeps_compression(page):
                page.tags["Compression"].overwrite(COMPRESSION.ADOBE_DEFLATE)
                _remove_obsolete_tags(page)


def _remove_obsolete_tags(page: TiffPage) -> None:
    """Rewrites a page's directory without `OBSOLETE_TAGS`.

    A directory is a count, entries of one size, and the next directory's offset.
    """
    file, form = page.parent.filehandle, page.parent.tiff
    file.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, file.read(form.tagnosize))
    entries = {file.tell(): file.read(form.tagsize) for _ in range(count)}
    link = file.read(form.offsetsize)
    for tag in page.tags:
        if tag.name in OBSOLETE_TAGS:
            del entries[tag.offset]
    file.seek(page.offset)
    file.write(struct.pack(form.tagnoformat, len(entries)) + b"".join(entries.values()) + link)


def _rename(path: Path, old_name: str, new_name: str) -> None:
    with open_tiff(path, writable=True) as tiff:
        if tiff.is_ome:
            description = tiff.pages.first.tags["ImageDescription"]
            xml = description.astuple()[3]
            if (renamed := ome.renamed(xml, old_name, new_name)) != xml:
                description.overwrite(renamed)


def _reduced(pixels: np.ndarray, level: TiffPage, plane: Plane) -> np.ndarray:
    """Downscales the pixels for a pyramid level, which would otherwise still show the noise."""
    # A mean would smear a GeoTIFF's no-data value into its neighbours.
    method = Image.Resampling.BOX if plane.no_data is None else Image.Resampling.NEAREST
    size = level.imagewidth, level.imagelength
    layers = [
        np.asarray(Image.fromarray(pixels[..., n].astype(np.float32)).resize(size, method))
        for n in range(pixels.shape[-1])
    ]
    reduced = np.stack(layers, -1)
    return (reduced if pixels.dtype.kind == "f" else np.rint(reduced)).astype(pixels.dtype)
