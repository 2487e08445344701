"""What a PNG can say that libvips does not pass on: animation, and colour without a profile."""

import struct
from typing import BinaryIO

SIGNATURE_BYTES = 8
# The signature and IHDR.
HEADER_BYTES = SIGNATURE_BYTES + 25
ANIMATION = b"acTL"
COLOR = (b"gAMA", b"cHRM", b"sRGB", b"cICP")


def leading_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """The animation and colour chunks, whole. They all come before the pixels."""
    chunks = {}
    file.seek(SIGNATURE_BYTES)
    while len(start := file.read(8)) == 8 and start[4:] != b"IDAT":
        length, kind = struct.unpack(">I4s", start)
        # Each chunk ends in a checksum of four bytes.
        if kind in (ANIMATION, *COLOR) and length < 64:
            chunks[kind] = start + file.read(length + 4)
        else:
            file.seek(length + 4, 1)
    return chunks


def with_chunks(png: bytes, chunks: bytes) -> bytes:
    return png[:HEADER_BYTES] + chunks + png[HEADER_BYTES:]
