"""The text to score, read in pieces whatever its length."""

from __future__ import annotations

import codecs
import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import DIGEST_LENGTH

OWN_TEXT = Path(__file__).with_name("sample.txt")
PIECE_BYTES = 1 << 16
UTF8, WESTERN = "utf-8-sig", "cp1252"
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # first, as one of them begins like UTF-16's
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_MOST_ACCENTS = 0.15  # of a text in Windows-1252. More is another script, in another encoding
_NOT_TEXT = re.compile("\0|^%PDF-")


def pieces(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    """Without a BOM, and with every line ending as \\n. Part of a last character, as `head -c` leaves, is dropped."""
    decoder, lines = codecs.getincrementaldecoder(encoding)(errors), io.IncrementalNewlineDecoder(None, True)
    with open(path, "rb") as file:
        while raw := file.read(PIECE_BYTES):
            yield lines.decode(decoder.decode(raw))
    yield lines.decode("", final=True)


def _encoding(path: Path) -> str:
    with open(path, "rb") as file:
        start = file.read(4)
    if wide := next((name for name, marks in _MARKS.items() if start.startswith(marks)), None):
        return wide
    length = plain = valid = 0
    for piece in pieces(path, UTF8, "surrogateescape"):
        length += len(piece)
        plain += len(piece.encode("ascii", "ignore"))
        valid += len(piece.encode("utf-8", "ignore").decode())
    stray = length - valid
    return WESTERN if valid - plain < stray / 10 and stray < _MOST_ACCENTS * length else UTF8


def text_survey(path: Path) -> dict[str, Any]:
    """Its `encoding`, and the `hash` and `bytes` of what is scored."""
    encoding, content, size, is_blank = _encoding(path), hashlib.sha256(), 0, True
    try:
        for piece in pieces(path, encoding):
            if _NOT_TEXT.search(piece):
                raise BenchmarkError(f"{path}: not a plain text file. Save its text as UTF-8.")
            content.update(raw := piece.encode())
            size, is_blank = size + len(raw), is_blank and not piece.strip()
    except UnicodeDecodeError as error:
        raise BenchmarkError(
            f"{path}: not plain text in UTF-8, UTF-16 or Windows-1252. Save its text as UTF-8."
        ) from error
    if is_blank:
        raise BenchmarkError(f"{path}: holds no text. Give a file with a few pages of prose.")
    return {"encoding": encoding, "hash": content.hexdigest()[:DIGEST_LENGTH], "bytes": size}
