"""From pieces of text to windows of tokens, in which each token is predicted once."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from steadybench.models.quality.encoders import Encoder, Token

# A token depends on the text around it, so this many bytes on each side of a seam are encoded twice.
MARGIN = 1024


class Counted(NamedTuple):
    id: int
    bytes: int  # of the text, that no earlier token stands for
    known: bool


class Window(NamedTuple):
    tokens: np.ndarray
    # These two are of the last tokens, which are predicted. The others are only context.
    bytes: np.ndarray
    known: np.ndarray


def _seams(raw: bytes, tokens: Sequence[Token]) -> dict[int, int]:
    """The offsets between characters at which a token ends and none overlaps, each with the tokens before it."""
    return {
        before.end: count
        for count, (before, after) in enumerate(itertools.pairwise(tokens), 1)
        if before.start < before.end <= after.start
        and before.end < len(raw)
        and raw[before.end] & 0xC0 != 0x80
    }


def _counted(tokens: Sequence[Token], reached: int) -> Iterator[Counted]:
    for token in tokens:
        yield Counted(token.id, max(token.end - max(token.start, reached), 0), token.known)
        reached = max(reached, token.end)


def stream(encoder: Encoder, pieces: Iterable[str]) -> Iterator[Counted]:
    """The tokens that the whole text would get, although only a piece is held."""
    raw, done = b"", 0  # the first `done` bytes have had their tokens
    for piece, following in itertools.pairwise(itertools.chain(pieces, [None])):
        raw += (piece or "").encode()
        if following is not None and len(raw) - done < 4 * MARGIN:
            continue
        tokens = encoder.encode(raw.decode())
        seams = _seams(raw, tokens)
        if done and done not in seams:  # as within a very long word: begin afresh there
            raw, done = raw[done:], 0
            tokens = encoder.encode(raw.decode())
            seams = _seams(raw, tokens)
        first = seams[done] if done else 0
        cut = max((at for at in seams if done < at <= len(raw) - MARGIN), default=None)
        if following is None or cut is None:
            yield from _counted(tokens[first:], done)
            raw, done = b"", 0
        else:
            yield from _counted(tokens[first : seams[cut]], done)
            kept = max((at for at in seams if at <= cut - MARGIN), default=0)
            raw, done = raw[kept:], cut - kept


def windows(tokens: Iterator[Counted], prefix: Sequence[int], length: int) -> Iterator[Window]:
    """Each begins with `prefix` and the last token of the one before. With no prefix, the very first is lost."""
    context = list(prefix) or [each.id for each in itertools.islice(tokens, 1)]
    while new := list(itertools.islice(tokens, length - len(context))):
        ids, sizes, known = zip(*new, strict=True)
        yield Window(np.array([*context, *ids], np.int32), np.array(sizes), np.array(known))
        context = [*prefix, ids[-1]]
