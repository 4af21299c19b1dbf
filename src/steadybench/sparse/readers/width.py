"""How many floats make a point of a `.bin`: the period of its values, judged by what real clouds are like."""

from __future__ import annotations

import numpy as np

from steadybench.sparse.readers.period import Dips, sample_of, spread, unlikeness

KITTI_WIDTH = 4  # x, y, z and reflectance
# Strengths of a period. Among the widths of random numbers, the best seldom reaches the second.
HINT, SUSPECT, CLEAR = 3.0, 4.5, 7.0
FEW_VALUES = 200  # with so few, a weaker period casts doubt too
MIN_ROWS = 16  # to tell a width that is not KITTI's from its halves and doubles
RIVAL_SHARE = 0.85  # twice the true width has two thirds of its strength
PAIRS_SHARE = 0.7  # beside a true period of 2, that of 4 has 0.58 of its strength
ALIKE, UNLIKE, DISJOINT = 0.03, 0.07, 0.7  # columns, beyond what chance makes of them
MAX_SMOOTHNESS = 0.5
SAME_BEARING = 0.01  # radians


def row_width(values: np.ndarray, may_be_kitti: bool) -> tuple[int, bool]:
    """The likeliest, and whether it is clear. KITTI's needs no evidence, only none against it."""
    sample = sample_of(values)
    dips = Dips.of(sample)
    if dips.best_strength < CLEAR and len(values) >= FEW_VALUES:
        # The axes of a round object are alike, but its points lie at like distances from its centre.
        squares = np.square(sample)
        radii = Dips.of(squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:])
        dips = radii if radii.best_strength > max(SUSPECT, dips.best_strength) else dips
    if dips.best_strength < SUSPECT:
        fitting = [width for width in range(3, 11) if len(values) % width == 0] or [KITTI_WIDTH]
        if may_be_kitti:
            return KITTI_WIDTH, _nothing_against_kitti(values, dips, fitting)
        return max(fitting, key=dips.strength), False
    best = max((width for width in dips.strengths if width > 2), key=dips.strength, default=KITTI_WIDTH)
    if dips.strength(best) < PAIRS_SHARE * dips.strength(2):  # x and y alone, or values of 16 bits
        return best, may_be_kitti and len(values) < FEW_VALUES and best == KITTI_WIDTH
    if may_be_kitti and best % KITTI_WIDTH == 0 and (sample[:, best:] == sample[:, :-best]).all():
        return row_width(values[:best], may_be_kitti)  # copies of a few points say no more than those
    # The beams of a LiDAR, or the steps of a lattice, make a period of several points.
    gaps = {width: _gap(values, width, best) for width in range(3, best + 1) if best % width == 0}
    width = next(width for width, gap in gaps.items() if gap < UNLIKE)
    if may_be_kitti and KITTI_WIDTH in gaps and _holds_kitti_points(values, best):
        width = width if gaps[width] < gaps[KITTI_WIDTH] and width % KITTI_WIDTH else KITTI_WIDTH
        best = width if width == KITTI_WIDTH else best
    if width < 6 and _has_normals(values, width):
        width = best = 2 * width
    rivals = [n * width for n in (2, 3) if dips.strength(n * width) > RIVAL_SHARE * dips.strength(width)]
    if may_be_kitti and width == KITTI_WIDTH:
        return width, all(_holds_kitti_points(values, wider) for wider in (best, *rivals))
    # Two beams that see different things are unlike too, so that alone does not make one point of them.
    if not all(_has_attributes(values, part, width) for part in range(3, width) if width % part == 0):
        return width, False
    has_evidence = dips.best_strength >= CLEAR and len(values) >= MIN_ROWS * best
    return width, has_evidence and all(_gap(values, width, wider) < ALIKE for wider in (best, *rivals))


def _gap(values: np.ndarray, width: int, wider: int) -> float:
    """Well above 0 if a row of `wider` values holds something else than several points of `width`."""
    gap = float(np.median(unlikeness(values, width, wider)[:3]))
    return min(gap, 0) if _share_a_bearing(values, width, wider) else gap


def _share_a_bearing(values: np.ndarray, width: int, wider: int) -> bool:
    """As the beams of a spinning LiDAR do, whose points may be unlike in all else."""
    parts = spread(values[: len(values) // wider * wider].reshape(-1, wider // width, width))
    places = parts[:, :, 0] + 1j * parts[:, :, 1].astype(np.float64)
    turns = (places[:, 1:] * places[:, :-1].conj()).ravel()
    turns = turns[np.isfinite(turns) & (turns != 0)]
    return bool(len(turns) and np.quantile(np.abs(np.angle(turns)), 0.75) < SAME_BEARING)


def _holds_kitti_points(values: np.ndarray, wider: int) -> bool:
    axes, fourth = _gap(values, KITTI_WIDTH, wider), unlikeness(values, KITTI_WIDTH, wider)[3]
    if not _may_be_intensity(values, np.inf):
        return bool(max(axes, fourth) < UNLIKE)
    return bool(fourth < DISJOINT and (axes < UNLIKE or not _has_attributes(values, KITTI_WIDTH, wider)))


def _has_attributes(values: np.ndarray, width: int, wider: int) -> bool:
    """Whether what would be a later point is like colours, normals or labels: whole, within 1, or up from 0."""
    later = spread(values[: len(values) // wider * wider].reshape(-1, wider // width, width))[:, 1:, :3]
    later = np.nan_to_num(later)
    lowest = np.where(later == 0, np.inf, later).min(0)
    from_zero = (lowest > 0) & (lowest < later.max(0) / 20)
    is_like = ((later % 1 == 0).all(0) | (np.abs(later) <= 1).all(0) | from_zero) & later.any(0)
    return bool((is_like.sum(1) >= 2).any())


def _may_be_intensity(values: np.ndarray, highest: float) -> bool:
    fourth = values[3::4]
    return not ((fourth < 0) | (fourth > highest)).any()


def _has_normals(values: np.ndarray, width: int) -> bool:
    """Whether what would be every second point has length 1."""
    pairs = values[: len(values) // (2 * width) * 2 * width].reshape(-1, 2, width)[:, :, :3]
    first, second = np.isclose(np.linalg.norm(spread(pairs), axis=2), 1, 0.01).mean(0)
    return bool(len(pairs) >= MIN_ROWS and first < 0.5 and second > 0.9)


def _nothing_against_kitti(values: np.ndarray, dips: Dips, fitting: list[int]) -> bool:
    if len(values) >= FEW_VALUES:
        # Smooth values are all of x, then all of y and z; or a count, which is harmless.
        return dips.smoothness <= MAX_SMOOTHNESS or bool((values[1:] >= values[:-1]).all())
    rival = max((dips.strength(width) for width in fitting if width % KITTI_WIDTH), default=0)
    return rival <= max(SUSPECT if _may_be_intensity(values, 1) else HINT, dips.strength(KITTI_WIDTH))


def is_only_assumed(values: np.ndarray) -> bool:
    """Whether values that are read as KITTI's could as well be of another usual width."""
    if all(len(values) % width for width in (3, 5, 6)):
        return False
    rows = spread(values.reshape(-1, KITTI_WIDTH))
    fourth, axes = rows[:, 3], rows[:, :3]
    has_intensity = ((fourth >= 0) & (fourth <= 1)).all() and ((axes < 0) | (axes > 1)).any()
    stands_apart = has_intensity or ((fourth == fourth[0]).all() and (axes != fourth[0]).any())
    return not stands_apart and Dips.of(sample_of(values)).strength(KITTI_WIDTH) < HINT
