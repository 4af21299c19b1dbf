import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steadybench.errors import BenchmarkError
from steadybench.sparse import clouds, reference
from steadybench.sparse.clouds import load_cloud, read_points
from steadybench.sparse.geometry import Geometry

POINTS = np.array([[0.5, 2.5, -1.5], [3.25, 0, 1], [0.75, 2.25, -1.25], [-2, 1, 0]])
XYZ = "property float x\nproperty float y\nproperty float z\n"


def ply(form, body, count=4, properties=XYZ, before="", after=""):
    header = (
        f"ply\nformat {form} 1.0\ncomment é\n{before}element vertex {count}\n{properties}{after}end_header\n"
    )
    return header.encode() + body


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def mixed_rows():
    rows = np.zeros(4, [("red", "u1"), ("z", ">f8"), ("x", ">f4"), ("y", ">f4")])
    rows["x"], rows["y"], rows["z"] = POINTS.T
    return rows.tobytes()


TEXT = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS).encode()
FILES = {
    "text.ply": ply("ascii", TEXT + b"3 0 1 2\n", after="element face 1\nproperty list uchar int corners\n"),
    "windows.PLY": b"\xef\xbb\xbf" + ply("ascii", b"\n" + TEXT).replace(b"\n", b"\r\n"),
    "little.ply": ply("binary_little_endian", POINTS.astype("<f4").tobytes()),
    "big.ply": ply(
        "binary_big_endian",
        b"\0" * 4 + mixed_rows(),
        properties="property uchar red\nproperty double z\nproperty float x\nproperty float32 y\n",
        before="element camera 2\nproperty short zoom\n",
    ),
    "plain.npy": npy(POINTS),
    "wide.npy": npy(np.asfortranarray(np.hstack([POINTS, POINTS]).astype(">f4"))),
    "kitti.bin": np.pad(POINTS, ((0, 0), (0, 1))).astype("<f4").tobytes(),
}


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_points(saved, name):
    np.testing.assert_array_equal(read_points(saved(name, FILES[name])), POINTS)


def test_duplicates_merge_bad_points_are_counted_and_order_is_kept(saved):
    cloud = load_cloud(saved("c.npy", npy(np.vstack([[np.nan, 0, 0], POINTS, POINTS, [0, np.inf, 0]]))), 1.0)
    assert cloud.coords.tolist() == [[0, 2, 2, 0], [0, 5, 0, 3], [0, 0, 1, 2]]
    assert (cloud.points, cloud.dropped) == (10, 2)


@pytest.mark.parametrize(("size", "voxels", "edges"), [(0.0625, 24_090, 116_508), (0.125, 12_864, 78_580)])
def test_the_lidar_scan_has_its_published_counts(shared, size, voxels, edges):
    coords = load_cloud(shared / "fixtures/sparse/lidar_sweep.ply", size).coords
    assert len(coords) == voxels
    assert reference.kernel_map(coords, Geometry.submanifold(3), target=coords).edges == edges


BAD = [
    ("a.ply", b"", "is empty"),
    ("a.pcd", b"x", "is not a .ply"),
    ("a.ply", b"solid", "does not start with"),
    ("a.ply", FILES["little.ply"][:-1], "truncated: it declares 4 points and holds 3"),
    ("a.ply", FILES["little.ply"][:35], "no `end_header`"),
    ("a.ply", ply("ascii", TEXT, count=5), "truncated"),
    ("a.ply", ply("ascii", TEXT[:-6]), "point 4 has 2 values"),
    ("a.ply", ply("ascii", TEXT.replace(b".", b",")), "decimal point"),
    ("a.ply", ply("ascii", b"", count=0), "holds no points"),
    ("a.ply", ply("binary_little_endian", b"", count=0), "holds no points"),
    ("a.ply", ply("ascii", TEXT, count=-1), "header line"),
    ("a.ply", ply("ascii", TEXT, count=10**12), "the limit is 50,000,000"),
    ("a.ply", ply("ascii", TEXT, properties="property float x\n"), "lack one of"),
    ("a.ply", ply("ascii", TEXT, properties=XYZ + "property list uchar int n\n"), "list property"),
    ("a.ply", b"ply\n" + b"comment padding\n" * 70_000, "within 1,048,576 bytes"),
    ("a.bin", FILES["kitti.bin"][:-4], "truncated"),
    ("a.npy", FILES["plain.npy"][:-1], "truncated"),
    ("a.npy", b"PK\3\4" * 9, "no valid NPY header"),
    ("a.npy", npy(np.array([{}] * 3, object)), "not numbers"),
    ("a.npy", npy(np.zeros(9)), "not numbers"),
    ("a.npy", npy(np.zeros((3, 500))), "transposed"),
    ("a.npy", npy(POINTS * np.nan), "every point"),
    ("a.npy", npy(POINTS * 1e30), "Raise the voxel size"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_file_is_named_with_its_cause(saved, name, content, cause):
    path = saved(name, content)
    with pytest.raises(BenchmarkError) as raised:
        load_cloud(path, 0.1)
    assert str(raised.value).startswith(str(path)) and cause in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ply", ply("binary_little_endian", b"\0" * 24, count=40_000_000)),
        ("a.ply", ply("ascii", TEXT, count=40_000_000)),
        ("a.npy", FILES["plain.npy"].replace(b"(4, 3), }       ", b"(40000000, 3), }")),
    ],
    ids=["binary", "text", "npy"],
)
def test_a_header_that_overstates_allocates_nothing(saved, name, content):
    path = saved(name, content)
    tracemalloc.start()
    try:
        with pytest.raises(BenchmarkError, match="truncated"):
            read_points(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("limit", "value"), [("MAX_POINTS", 3), ("MAX_FILE_BYTES", 10)])
@pytest.mark.parametrize("name", FILES)
def test_limits(saved, monkeypatch, limit, value, name):
    monkeypatch.setattr(clouds, limit, value)
    with pytest.raises(BenchmarkError, match=f"the limit is {value}"):
        read_points(saved(name, FILES[name]))


words = st.sampled_from(
    [b"9" * 17, b"-", b"\n", b"nan", b"list ", b"(", b"'", b"element vertex 2\n", b"\xff" * 4]
)
edits = st.tuples(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=4) | words)


@pytest.mark.filterwarnings("error")
@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.sampled_from(list(FILES)), changes=st.lists(edits, min_size=1, max_size=3))
def test_a_damaged_file_gives_voxels_or_a_message(saved, name, changes):
    content = FILES[name]
    for where, removed, inserted in changes:
        at = int(where * len(content))
        content = content[:at] + inserted + content[at + removed :]
    try:
        coords = load_cloud(saved(name, content), 0.5).coords
    except BenchmarkError as error:
        assert name in str(error)
    else:
        assert len(np.unique(coords, axis=0)) == len(coords) > 0 and coords.min() == 0
