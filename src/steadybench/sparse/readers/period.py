"""How many values make a row of a table that was saved without its shape.

Two values of one column are more alike than two of different columns, in whatever order the rows are. So the
mean difference between values a given lag apart dips at each multiple of the row's width.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

MAX_WIDTH = 64
MAX_LAG = 2 * MAX_WIDTH
BLOCKS, BLOCK_VALUES = 16, 2048  # the sample, spread over the file
SAMPLED_ROWS = 4096


def sample_of(values: np.ndarray) -> np.ndarray:
    """Runs of consecutive values, one a row."""
    if len(values) <= BLOCKS * BLOCK_VALUES:
        return values[None].astype(np.float64)
    starts = np.linspace(0, len(values) - BLOCK_VALUES, BLOCKS, dtype=np.int64)
    return values[starts[:, None] + np.arange(BLOCK_VALUES)].astype(np.float64)


def spread(rows: np.ndarray) -> np.ndarray:
    """Rows from all over a table, at no fixed step."""
    if len(rows) <= SAMPLED_ROWS:
        return rows
    return rows[np.random.default_rng(0).integers(len(rows), size=SAMPLED_ROWS)]


@dataclass(frozen=True)
class Dips:
    strengths: dict[int, float]  # by width, in standard errors
    smoothness: float  # 0 for values in random order, 1 if neighbours are equal

    @property
    def best_strength(self) -> float:
        return max(self.strengths.values(), default=0.0)

    def strength(self, width: int) -> float:
        return self.strengths.get(width, 0.0)

    @classmethod
    def of(cls, sample: np.ndarray) -> Dips:
        _, places, counts = np.unique(sample, return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[places].reshape(sample.shape).astype(np.float32)
        lags = np.arange(1, min(MAX_LAG, sample.shape[1] * 3 // 4) + 1)
        pairs = len(sample) * (sample.shape[1] - lags)
        sums = np.array([np.abs(ranks[:, lag:] - ranks[:, :-lag]).sum(dtype=np.float64) for lag in lags])
        if not sums.any():
            return cls({}, 0.0)
        shuffled = np.random.default_rng(0).choice(ranks.ravel(), (2, SAMPLED_ROWS))
        chance = np.abs(shuffled[0] - shuffled[1])
        strengths = {}
        for width in range(2, min(MAX_WIDTH, sample.shape[1] // 2) + 1):
            on = lags % width == 0
            inside, outside = pairs[on].sum(), pairs[~on].sum()
            dip = sums[~on].sum() / outside - sums[on].sum() / inside
            strengths[width] = dip / (max(chance.std(), 1e-9) * np.sqrt(1 / inside + 1 / outside))
        return cls(strengths, 1 - sums[0] / pairs[0] / max(chance.mean(), 1e-9))


def unlikeness(values: np.ndarray, width: int, wider: int) -> np.ndarray:
    """For each of `width` columns, how much it changes between the parts of a row of `wider` values.

    It is the largest gap between cumulative distributions, which is at most 1, less what chance would give.
    """
    parts = np.sort(spread(values[: len(values) // wider * wider].reshape(-1, wider // width, width)), axis=0)
    gaps = []
    for column in parts.T:
        below = np.array([np.searchsorted(part, column.ravel(), "right") for part in column])
        gaps.append(np.ptp(below, axis=0).max() / len(parts))
    return np.array(gaps) - 2 / np.sqrt(len(parts))
