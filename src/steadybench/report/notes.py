"""Keeps JSON inside a PNG, as a text chunk that viewers pass over. It cannot go stale as a file beside it could."""

import json
import struct
import zlib
from typing import Any

Notes = dict[str, Any]
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_START = b"zTXtsteadybench marks\0\0"
_END_BYTES = 12  # of the chunk that ends every PNG


def is_png(picture: bytes) -> bool:
    return picture.startswith(_SIGNATURE)


def size(picture: bytes) -> tuple[int, int]:
    """Width and height."""
    width, height = struct.unpack(">II", picture[16:24])
    return width, height


def added(picture: bytes, notes: Notes) -> bytes:
    body = _START + zlib.compress(json.dumps(notes).encode())
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    return picture[:-_END_BYTES] + chunk + picture[-_END_BYTES:]


def taken(picture: bytes) -> tuple[bytes, Notes]:
    """The inverse of `added`. A picture from elsewhere has no notes."""
    start = picture.rfind(_START)
    if start < 0:
        return picture, {}
    notes = json.loads(zlib.decompressobj().decompress(picture[start + len(_START) :]))
    return picture[: start - 4] + picture[-_END_BYTES:], notes
