"""Telling a `.bin`'s format from its values."""

import numpy as np
import pytest

from steadybench.errors import BenchmarkError
from steadybench.sparse.clouds import bin_format_of, read_points
from steadybench.sparse.readers.raw import KITTI, BinFormat


def directions(rng, n):
    vectors = rng.normal(size=(n, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def sweep(rng, n):
    """Beams that point up and down in turn."""
    bearing, is_up = np.arange(n) // 32 * 0.02, np.arange(n) % 2
    reach = np.where(is_up, 30, 4) + rng.random(n)
    return np.column_stack([reach * np.cos(bearing), reach * np.sin(bearing), reach * (is_up - 0.7) / 2])


SHAPES = {
    "street": lambda rng, n: rng.uniform([-40, -40, -2], [40, 40, 2], (n, 3)),
    "survey": lambda rng, n: rng.uniform([5e5, 5e6, 90], [5e5 + 99, 5e6 + 99, 99], (n, 3)),
    "lattice": lambda rng, n: np.indices((n // 80, 8, 10)).reshape(3, -1).T / 2,
    "ball": lambda rng, n: 3 * directions(rng, n),
    "sweep": sweep,
}
EXTRAS = {
    "none": lambda rng, n: [],
    "reflectance": lambda rng, n: [rng.random(n)],
    "ring": lambda rng, n: [rng.integers(0, 256, n), np.arange(n) % 32],
    "colour": lambda rng, n: [rng.integers(0, 256, (n, 3))],
    "normals": lambda rng, n: [directions(rng, n)],
    "eight": lambda rng, n: [rng.random((n, 5))],
    "eleven": lambda rng, n: [rng.random((n, 8)) * np.arange(1, 9)],
}


@pytest.fixture
def read(tmp_path):
    def through_a_file(values, stated=None):
        values.tofile(tmp_path / "a.bin")
        return read_points(tmp_path / "a.bin", stated)

    return through_a_file


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_format_is_detected_where_the_size_fits_kittis_too(read, shape, extra, dtype):
    rng = np.random.default_rng(0)
    rows = np.column_stack([SHAPES[shape](rng, 960), *EXTRAS[extra](rng, 960)]).astype(dtype)
    np.testing.assert_array_equal(read(rows), rows[:, :3])


@pytest.mark.parametrize("width", [3, 4, 5, 6])
def test_parts_of_a_real_scan_are_never_misread_and_kittis_never_refused(shared, read, width):
    rng = np.random.default_rng(width)
    points = read_points(shared / "fixtures/sparse/lidar_sweep.ply")
    scan = np.column_stack([points, rng.random((len(points), 3)) * [1, 32, 255]])[:, :width].astype("<f4")
    refused = 0
    for n in (60, 240, 3000) * 4:
        start = rng.integers(len(scan) - n)
        moved = scan[start : start + n].copy()
        moved[:, :3] = moved[:, :3] @ np.linalg.qr(rng.normal(size=(3, 3))).Q + 5
        for rows in (scan[start : start + n], rng.choice(scan, n), moved):
            try:
                np.testing.assert_array_equal(read(rows), rows[:, :3])
            except BenchmarkError:
                refused += 1
    assert refused <= (0 if width == 4 else 9)


@pytest.mark.parametrize("n", [1, 3, 5, 30, 600, 3000])
def test_without_evidence_against_it_the_format_is_kittis(read, n):
    rng = np.random.default_rng(0)
    copies = np.tile(rng.uniform(-9, 9, (5, 4)), (n, 1))
    for rows in (rng.random((n, 4)), rng.uniform(-20, 20, (n, 4)), 10 * rng.normal(size=(n, 4)), copies):
        np.testing.assert_array_equal(read(rows.astype("<f4")), rows[:, :3].astype("<f4"))


def test_a_format_that_is_only_assumed_has_a_note(tmp_path):
    def note(values, stated=None):
        values.astype("<f4").tofile(tmp_path / "a.bin")
        form, text = bin_format_of(tmp_path / "a.bin", stated)
        assert form == KITTI
        return text

    assert "--bin-format" in note(CUBE) and not note(CUBE, KITTI)
    assert not any(note(np.column_stack([CUBE[:n], np.linspace(0, 1, n)])) for n in (3, 300))


STREET = SHAPES["street"](np.random.default_rng(0), 400).astype("<f4")
CUBE = np.random.default_rng(0).uniform(-5, 5, (400, 3))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (CUBE, "holds float64, but how many make a point is not clear. State its columns with --bin-format"),
        (np.sort(STREET.T), "holds float32, but how many"),
        (STREET.ravel()[:-4], "looks like 3xfloat32, but is truncated"),
        (STREET.astype(">f4"), "does not hold coordinates"),
        (STREET.astype("<i4"), "does not hold coordinates"),
    ],
)
def test_what_is_not_clear_is_refused(read, values, cause):
    with pytest.raises(BenchmarkError, match=cause):
        read(values)


def test_a_stated_format_stands_if_the_size_fits(read):
    np.testing.assert_array_equal(read(CUBE, BinFormat.parse("3xfloat64")), CUBE)
    with pytest.raises(BenchmarkError, match="or not 7xfloat32"):
        read(CUBE, BinFormat.parse(7))
