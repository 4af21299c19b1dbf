"""From logits to the figures of a row, in memory that does not grow with the text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from steadybench.errors import WrongOutput

VALUES_AT_ONCE = 1 << 19  # logits in float64
# Neighbouring tokens are alike, so errors come from blocks. These double in length as the text goes on.
FIRST_BLOCK, MOST_BLOCKS, FEWEST_BLOCKS = 32, 64, 4


class Ratio:
    """One sum over tokens divided by another, with its standard error."""

    def __init__(self) -> None:
        self._blocks = np.zeros((2, MOST_BLOCKS))
        self._block, self.count = FIRST_BLOCK, 0

    def add(self, above: np.ndarray, below: np.ndarray | float = 1.0) -> None:
        while self.count + len(above) > self._block * MOST_BLOCKS:
            joined = self._blocks.reshape(2, -1, 2).sum(-1)
            self._blocks, self._block = np.hstack([joined, np.zeros_like(joined)]), 2 * self._block
        places = (self.count + np.arange(len(above))) // self._block
        for sums, values in zip(self._blocks, (above, below), strict=True):
            np.add.at(sums, places, values)
        self.count += len(above)

    @property
    def total(self) -> int:
        return round(self._blocks[1].sum())

    @property
    def value(self) -> float:
        return float(self._blocks[0].sum() / self.total)

    @property
    def error(self) -> float | None:
        count = math.ceil(self.count / self._block)
        if count < FEWEST_BLOCKS:
            return None
        residuals = self._blocks[0] - self.value * self._blocks[1]
        return math.sqrt((residuals**2).sum() * count / (count - 1)) / self.total


def rows_of(pieces: Iterable[np.ndarray], skipped: int, count: int, rows: int) -> Iterator[np.ndarray]:
    """`count` positions after the `skipped` ones, `rows` at a time, however the engine cut them."""
    held: list[np.ndarray] = []
    seen = 0
    for piece in pieces:
        start, seen = max(skipped - seen, 0), seen + len(piece)
        if seen > skipped + count:
            break
        while start < len(piece):
            room = rows - sum(map(len, held))
            # A copy: the engine may reuse its own.
            held.append(piece[start : start + room].astype(np.float64))
            if len(held[-1]) == room:
                yield held[0] if len(held) == 1 else np.concatenate(held)
                held = []
            start += room
    if seen != skipped + count:
        raise WrongOutput(f"the engine gave logits for {seen} positions, and not for {skipped + count}")
    if held:
        yield np.concatenate(held)


def log_probabilities(logits: np.ndarray, whose: str) -> np.ndarray:
    """In place."""
    if not np.isfinite(logits).all():
        raise WrongOutput(f"{whose} logits on the text are not all finite")
    logits -= logits.max(-1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
    return logits


def losses(logs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return -logs[np.arange(len(targets)), targets]


def divergences(reference: np.ndarray, own: np.ndarray) -> np.ndarray:
    """KL in nats. One of the two may pad its vocabulary, and they are then compared on what they share."""
    if reference.shape != own.shape:
        width = min(reference.shape[1], own.shape[1])
        reference, own = (log_probabilities(each[:, :width].copy(), "the") for each in (reference, own))
    return np.einsum("pv,pv->p", np.exp(reference), reference - own).clip(0)


def perplexity(loss: float) -> float:
    if loss > math.log(np.finfo(float).max):
        raise WrongOutput(f"the loss on the text is {loss:.3g} nats a token, which no working model has")
    return math.exp(loss)
