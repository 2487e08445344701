"""PNG. A result keeps the original's chunks around the new pixels."""

import io
import logging
import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from dn50_jax.images.formats import PNG, check_one_frame
from dn50_jax.images.picture import EXIF_PREFIX, Metadata, Picture, present, rescaled

type Chunks = list[tuple[bytes, bytes]]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# IHDR holds the width and height, the depth at byte 8, and the colour type at byte 9.
DEPTH, COLOR_TYPE, GREY, PALETTE = 8, 9, 0, 3
# These chunks describe the old pixels, so they are not kept. A palette becomes RGB, and a
# transparent colour becomes alpha.
REPLACED = (b"IHDR", b"IDAT", b"IEND", b"PLTE", b"tRNS", b"hIST", b"iDOT")
XMP_KEYWORD = "XML:com.adobe.xmp"

# libpng warns about harmless things, such as a common sRGB profile.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)
# A printer's colour profile can be larger than Pillow allows a chunk to be.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def size(file: BinaryIO) -> tuple[int, int]:
    image = PngImagePlugin.PngImageFile(file)
    check_one_frame(image.n_frames)
    return image.height, image.width


def decode(file: BinaryIO) -> np.ndarray:
    return imagecodecs.png_decode(file.read())


def read_metadata(file: BinaryIO) -> Metadata:
    chunks = [chunk for chunk in _read_chunks(file) if chunk[0] != b"IDAT"]
    # With no pixels in the way, Pillow also reads the chunks that came after them.
    header = _joined([*chunks[:-1], (b"IDAT", b"")])
    info = PngImagePlugin.PngImageFile(io.BytesIO(header)).info
    bodies = dict(chunks)
    texts = [body for kind, body in chunks if kind in (b"tEXt", b"iTXt", b"zTXt")]
    extras = {
        "text": any(not body.startswith(XMP_KEYWORD.encode()) for body in texts),
        "gamma": bodies.keys() & {b"gAMA", b"cHRM"} and not bodies.keys() & {b"sRGB", b"iCCP"},
        "scale": bodies.keys() & {b"sCAL", b"pCAL"},
    }
    code = tuple(bodies.get(b"cICP", b"")[:2])
    color_code = code if code not in ((), (1, 13)) and b"iCCP" not in bodies else None
    return Metadata.from_info(
        PNG, info, color_code=color_code, template=chunks, extras=present(extras)
    )


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    return ()


def encode(picture: Picture) -> bytes:
    old = picture.metadata.template or _chunks_for(picture.metadata)
    header, pixels = old[0][1], picture.squeezed()
    if header[COLOR_TYPE] == GREY and header[DEPTH] < 8 and pixels.ndim == 2:
        new = _shallow_grey(pixels, header[DEPTH])
    else:
        # The Up filter with run-length encoding is fast, and compresses a denoised picture well.
        encoded = imagecodecs.png_encode(
            pixels, 1, filter=imagecodecs.PNG.FILTER.UP, strategy=imagecodecs.PNG.STRATEGY.RLE
        )
        new = _read_chunks(io.BytesIO(encoded))
    kept = [chunk for chunk in old if chunk[0] not in REPLACED]
    if new[0][1][DEPTH : COLOR_TYPE + 1] != header[DEPTH : COLOR_TYPE + 1]:
        kept = [chunk for chunk in kept if chunk[0] not in (b"sBIT", b"bKGD")]
        kept += _background(dict(old), new[0][1][DEPTH])
    return _joined([new[0], *kept, *(chunk for chunk in new if chunk[0] in (b"IDAT", b"IEND"))])


def _background(old: dict[bytes, bytes], depth: int) -> Chunks:
    """The background colour's chunk, converted to the new pixels' format."""
    if (body := old.get(b"bKGD")) is None:
        return []
    if old[b"IHDR"][COLOR_TYPE] == PALETTE:
        color, white = np.frombuffer(old[b"PLTE"], np.uint8)[3 * body[0] :][:3], 255
    else:
        color, white = np.frombuffer(body, ">u2"), 2 ** old[b"IHDR"][DEPTH] - 1
    return [(b"bKGD", np.rint(color / white * (2**depth - 1)).astype(">u2").tobytes())]


def _chunks_for(metadata: Metadata) -> Chunks:
    """The chunks in which Pillow would put another format's metadata."""
    more = PngImagePlugin.PngInfo()
    if metadata.xmp:
        more.add_itxt(XMP_KEYWORD, metadata.xmp)
    if metadata.color_code:
        more.add(b"cICP", bytes([*metadata.color_code, 0, 1]))
    options = metadata.pillow_options() | {"exif": metadata.exif.removeprefix(EXIF_PREFIX)}
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG", pnginfo=more, **options)
    return _read_chunks(file)


def _shallow_grey(grey: np.ndarray, bits: int) -> Chunks:
    """Encodes grey of under 8 bits.

    Pillow packs such depths only for palette indices. Those are stored just as grey is, so only the
    header needs changing.
    """
    indices = Image.frombytes("P", grey.shape[::-1], rescaled(grey, 8, bits).tobytes())
    indices.putpalette(bytes(3 * 2**bits))
    indices.save(file := io.BytesIO(), "PNG", bits=bits)
    (kind, header), *rest = _read_chunks(file)
    return [(kind, header[:COLOR_TYPE] + bytes([GREY]) + header[COLOR_TYPE + 1 :]), *rest]


def _read_chunks(file: BinaryIO) -> Chunks:
    file.seek(len(SIGNATURE))
    stream = PngImagePlugin.ChunkStream(file)
    chunks: Chunks = []
    while not chunks or chunks[-1][0] != b"IEND":
        try:
            kind, _, length = stream.read()
        # Some programs leave the last chunk out.
        except struct.error:
            kind, length = b"IEND", 0
        chunks.append((kind, file.read(length)))
        file.seek(4, io.SEEK_CUR)
    return chunks


def _joined(chunks: Chunks) -> bytes:
    (file := io.BytesIO()).write(SIGNATURE)
    for kind, body in chunks:
        PngImagePlugin.putchunk(file, kind, body)
    return file.getvalue()
