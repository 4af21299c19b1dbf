import io
import struct
import sys
import tracemalloc

import laspy
import lzf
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


def pcd(data, body, points=4, fields="FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n", height=1):
    shape = f"WIDTH {points // height}\nHEIGHT {height}\nPOINTS {points}\n"
    return f"# .PCD v0.7\nVERSION 0.7\n{fields}{shape}DATA {data}\n".encode() + body


def packed(columns):
    content = lzf.compress(columns, 2 * len(columns))
    return struct.pack("<II", len(content), len(columns)) + content


def las(points, point_format=0, compress=False):
    cloud = laspy.create(point_format=point_format)
    cloud.header.offsets, cloud.header.scales = points[0].round(), [2**-10] * 3
    cloud.x, cloud.y, cloud.z = points.T
    buffer = io.BytesIO()
    cloud.write(buffer, do_compress=compress, laz_backend=laspy.LazBackend.Lazrs)
    return buffer.getvalue()


def patched(content, at, number):
    return content[:at] + struct.pack("<I", number) + content[at + 4 :]


def lines(pattern):
    return "".join(pattern.format(*point, n=n) for n, point in enumerate(POINTS))


def mixed_rows():
    rows = np.zeros(4, [("red", "u1"), ("z", ">f8"), ("x", ">f4"), ("y", ">f4")])
    rows["x"], rows["y"], rows["z"] = POINTS.T
    return rows


TEXT = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS).encode()
FACES = "element face 2\nproperty list uchar int corners\nproperty uchar red\n"
LISTED = "property float x\nproperty list short uchar seen\nproperty float y\nproperty float z\n"
PADDED = "FIELDS rgb _ x y z _\nSIZE 4 1 8 8 8 1\nTYPE U U F F F U\nCOUNT 1 4 1 1 1 2\n"
FILES = {
    "text.ply": ply("ascii", TEXT + b"3 0 1 2\n", after="element face 1\nproperty list uchar int corners\n"),
    "windows.PLY": b"\xef\xbb\xbf" + ply("ascii", b"\n" + TEXT).replace(b"\n", b"\r\n"),
    "little.ply": ply("binary_little_endian", POINTS.astype("<f4").tobytes()),
    "big.ply": ply(
        "binary_big_endian",
        b"\0" * 4 + mixed_rows().tobytes(),
        properties="property uchar red\nproperty double z\nproperty float x\nproperty float32 y\n",
        before="element camera 2\nproperty short zoom\n",
    ),
    "faces.ply": ply(
        "binary_big_endian",
        struct.pack(">B3iBB4iB", 3, 0, 1, 2, 9, 4, 0, 1, 2, 3, 9)
        + b"".join(struct.pack(f">fh{n}xff", x, n, y, z) for n, (x, y, z) in enumerate(POINTS)),
        properties=LISTED,
        before=FACES,
    ),
    "lists.ply": ply("ascii", b"0 9\n0 9\n" + lines("{0} 2 7 7 {1} {2}\n").encode(), 4, LISTED, FACES),
    "mac.ply": ply("ascii", TEXT).replace(b"\n", b"\r"),
    "crlf.ply": ply("binary_little_endian", b"").replace(b"\n", b"\r\n") + POINTS.astype("<f4").tobytes(),
    "text.pcd": pcd("ascii", TEXT.replace(b" ", b" \t")).replace(b"\n", b" \r\n"),
    "old.pcd": b"VERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS 4\nDATA ascii\n" + TEXT,
    "padded.pcd": pcd(
        "binary", b"".join(struct.pack("<8x3d2x", *p) for p in POINTS) + bytes(9), 4, PADDED, 2
    ),
    "packed.pcd": pcd("binary_compressed", packed(bytes(32) + POINTS.T.tobytes() + bytes(8)), 4, PADDED),
    "plain.las": las(POINTS),
    "packed.laz": las(POINTS, 3, compress=True),
    "layered.laz": las(POINTS, 6, compress=True),
    "plain.xyz": TEXT,
    "scans.pts": b"1\n" + lines("{} {} {} -7 1 2 3\n").replace("\n", "\n3\n", 1).encode(),
    "cloudcompare.txt": ("//X Y Z Scalar_field\n4\n" + lines("{} {} {} 7\n")).encode(),
    "named.csv": (
        'Survey 3\n"id","Z (m)","X (m)","Y (m)",note\n' + lines('{n},{2},{0},{1},"a, b"\n')
    ).encode(),
    "pandas.csv": (",0,1,2\n" + lines("{n},{0},{1},{2}\n")).encode(),
    "no_index.csv": ("0,1,2\n" + lines("{},{},{}\n")).encode(),
    "german.csv": ("x;y;z\r\n" + lines("{};{};{}\r\n").replace(".", ",") + ";;\r\n").encode("utf-16"),
    "fields.npy": npy(mixed_rows().reshape(2, 2)),
    "vector.npy": npy(np.array([(7, point) for point in POINTS], [("label", "u1"), ("xyz", "f4", 3)])),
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


SURVEY = POINTS / 8 + [500_000, 5_000_000, 0]
SURVEY_TEXT = "".join(f"{x} {y} {z}\n" for x, y, z in SURVEY).encode()
FAR = {"a.ply": ply("ascii", SURVEY_TEXT), "a.pcd": pcd("ascii", SURVEY_TEXT), "a.las": las(SURVEY)}


@pytest.mark.parametrize("name", FAR)
def test_utm_coordinates_keep_their_precision(saved, name):
    cloud = load_cloud(saved(name, FAR[name]), 1 / 1024)
    assert (cloud.coords[:, 1:].tolist(), cloud.fault) == (((POINTS - POINTS.min(0)) * 128).tolist(), "")


def test_another_interpreter_can_read_for_one_that_lacks_the_library(saved, monkeypatch):
    path = saved("a.las", FILES["plain.las"])
    expected = load_cloud(path, 1).coords
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(BenchmarkError, match="needs laspy"):
        load_cloud(path, 1)
    np.testing.assert_array_equal(load_cloud(path, 1, python=sys.executable).coords, expected)


UNIT = np.random.default_rng(0).random((500, 3))


@pytest.mark.parametrize(
    ("points", "size", "cause"),
    [
        (UNIT * [0.01, 0.01, 30] + [11.5, 48.1, 500], 0.05, "look like longitude and latitude"),
        (UNIT * [0.01, 0.01, 30] + [48.1, -122.3, 0], 1e-5, "look like longitude and latitude"),
        (UNIT[:9] * [0.01, 0.01, 0] + [11.5, 48.1, 0], 0.05, "look like longitude and latitude"),
        (UNIT * [0.3, 0.3, 30] + [-122.3, 37.7, 0], 0.05, "look like longitude and latitude"),
        (UNIT * 0.05, 0.05, "span only"),
        ((UNIT * 50 + [5e5, 5e6, 0]).astype("f4"), 0.05, "y has steps of 0.5"),
        (UNIT * 50 + [5e5, 5e6, 0], 0.05, ""),
        (UNIT * [0.3, 0.3, 12] + [11.5, 48.1, 0], 0.05, ""),
        (UNIT * [0, 0, 12] + [11.5, 48.1, 0], 0.05, ""),
        (UNIT, 0.05, ""),
    ],
)
def test_coordinates_that_voxels_cannot_follow_are_named(saved, points, size, cause):
    fault = load_cloud(saved("a.npy", npy(points)), size).fault
    assert cause in fault and bool(fault) == bool(cause)


@pytest.mark.parametrize(("size", "voxels", "edges"), [(0.0625, 24_090, 116_508), (0.125, 12_864, 78_580)])
def test_the_lidar_scan_has_its_published_counts(shared, size, voxels, edges):
    coords = load_cloud(shared / "fixtures/sparse/lidar_sweep.ply", size).coords
    assert len(coords) == voxels
    assert reference.kernel_map(coords, Geometry.submanifold(3), target=coords).edges == edges


BAD = [
    ("a.ply", b"", "is empty"),
    ("a.e57", b"x", "is not a .ply"),
    ("a.pcd", b"x", "no `DATA` line"),
    ("a.pcd", pcd("ascii", TEXT, fields="FIELDS x y z\nSIZE 4\nTYPE F F F\n"), "a valid SIZE"),
    ("a.pcd", pcd("binary", bytes(47)), "declares 4 points and holds 3"),
    ("a.las", FILES["plain.las"][:-1], "declares 4 points and holds 3"),
    ("a.laz", FILES["packed.laz"][:-20], "compressed chunks"),
    ("a.xyz", TEXT + b"1 2\n", "line 5 is '1 2'"),
    ("a.csv", b"#DIV/0!,1,2\n3,4,5\n", "line 1 is"),
    ("a.laz", patched(FILES["layered.laz"], 515, 4_000_000_000), "declares 4 points and holds 0"),
    ("a.pts", b"5\n" + TEXT, "lacks 1 of the points"),
    ("a.csv", b"a,b,c,d\n1,2,3,4\n", "does not say which columns"),
    ("a.txt", "".join(f"{n} {n % 3} {n % 4} 7\n" for n in range(9)).encode(), "counts the lines"),
    ("a.npy", npy(np.zeros(4, "f4,f4,f4")), "has the fields f0, f1, f2"),
    ("a.npy", npy(np.zeros((5, 5, 3))), "image of points or a batch"),
    ("a.ply", FILES["faces.ply"][:-3], "at vertex 4 of 4"),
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
    ("a.npy", npy(np.zeros((6, 500))), "Save `points.T`"),
    ("a.bin", FILES["plain.npy"], "Rename it to end in .npy"),
    ("a.las", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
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
        ("a.ply", FILES["faces.ply"].replace(b"face 2", b"face 40000000000")),
        ("a.pcd", pcd("binary", bytes(24), 40_000_000)),
        ("a.pcd", pcd("binary_compressed", struct.pack("<II", 4, 480_000_000) + bytes(4), 40_000_000)),
        ("a.las", patched(FILES["plain.las"], 107, 40_000_000)),
        ("a.las", patched(FILES["plain.las"], 100, 4_000_000_000)),
        ("a.laz", patched(FILES["packed.laz"], 107, 40_000_000)),
    ],
    ids=["binary", "text", "npy", "faces", "pcd", "packed", "las", "records", "laz"],
)
def test_a_header_that_overstates_allocates_nothing(saved, name, content):
    path = saved(name, content)
    read_points(saved("imports.pcd", FILES["text.pcd"]))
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
