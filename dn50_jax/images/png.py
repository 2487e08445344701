"""What libvips misses in a PNG: animation, colour without a profile, and EXIF after the pixels."""

import os
import struct
from pathlib import Path

SIGNATURE_BYTES = 8
# The signature and IHDR.
HEADER_BYTES = SIGNATURE_BYTES + 25
ANIMATION, EXIF = b"acTL", b"eXIf"
COLOR = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
MAX_KEPT_BYTES = 2**20


def read_chunks(path: Path) -> dict[bytes, bytes]:
    """Those chunks, whole: a length, a kind, the body and a checksum."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(SIGNATURE_BYTES)
        while len(start := file.read(8)) == 8 and start[4:] != b"IEND":
            length, kind = struct.unpack(">I4s", start)
            if kind in (ANIMATION, EXIF, *COLOR) and length < MAX_KEPT_BYTES:
                chunks[kind] = start + file.read(length + 4)
            else:
                file.seek(length + 4, os.SEEK_CUR)
    return chunks


def body(chunk: bytes) -> bytes:
    return chunk[8:-4]


def with_chunks(png: bytes, chunks: bytes) -> bytes:
    return png[:HEADER_BYTES] + chunks + png[HEADER_BYTES:]
