"""Reading HAT files: sizes, types, limits and requirements."""

import contextlib
import math
from pathlib import Path

import pytest
from hat_support import affine, function, runtime, scalar, subject_of, write_hat
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybench.errors import BenchmarkError
from steadybench.hat import document
from steadybench.hat.elements import element_type
from steadybench.hat.package import Target, load_package
from steadybench.hat.signature import Layout, Passing
from steadybench.hat.sizes import parse_size
from steadybench.hat.statistics import hatlib_statistics
from steadybench.hat.target import Host, unmet_requirements
from steadybench.hat.values import choose_values

EXAMPLE = (Path(__file__).parents[2] / "examples" / "hat" / "example.hat").read_text()


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("", (1,)),
        ("M*N", (7, 2)),
        (" 3 * M ", (3, 7)),
        ("(M+1)*N", (8, 2)),
        ("M-N-1", (4,)),
        ("(N-M)/2+3", (1,)),
    ],
)
def test_sizes_follow_c_arithmetic(text, shape):
    assert parse_size(text).shape({"M": 7, "N": 2}) == shape


@pytest.mark.parametrize("text", ["print(1)", "M**N", "M N", "(M", "M.real", "1e9", "-1", "é", "(" * 5000])
def test_a_size_that_is_not_arithmetic_is_refused(text):
    with pytest.raises(BenchmarkError, match="size"):
        parse_size(text)


@given(st.text("MN0123+-*/() .", max_size=12))
@settings(max_examples=500)
def test_any_size_has_a_count_or_a_clear_error(text):
    with contextlib.suppress(BenchmarkError):
        size = parse_size(text)
        assert math.prod(size.shape(dict.fromkeys(size.names, 3))) >= 0


@pytest.mark.parametrize(
    ("spelling", "dtype"),
    [
        ("int", "int32"),
        ("const unsigned char*", "uint8"),
        ("long long int", "int64"),
        ("std::int16_t", "int16"),
    ],
)
def test_c_spellings(spelling, dtype):
    assert element_type(spelling).dtype == dtype


def test_a_buffer_covers_padding_offset_and_negative_strides():
    assert Layout((3, 4), (10, 1), 5).reach == range(29)
    assert Layout((3,), (-2,)).reach == range(-4, 1)


def test_the_public_samples_parse(fixtures):
    gemm = load_package(fixtures / "public" / "sample_gemm_library.hat").function("blas_sgemm_row_major")
    assert choose_values(gemm, {"lda": [32]}, 16) == [
        {"M": 16, "N": 16, "K": 16, "alpha": 0.5, "lda": 32, "ldb": 16, "beta": 0.5, "ldc": 16}
    ]
    (ranged,) = load_package(fixtures / "public" / "sample_range_library.hat").functions.values()
    assert ranged.arguments[3].passing is Passing.ALLOCATED
    assert ranged.output_sizes == ("output_dim",)
    assert load_package(fixtures / "matmul_object" / "matmul_Globals.hat").names == ()


def test_sizes_sweep_and_a_functions_own_value_wins(tmp_path):
    tables = [function(name, scalar("N", "int8_t"), runtime("A", "float*", "N")) for name in ("f", "g", "h")]
    path = write_hat(tmp_path, *tables)
    points = subject_of(path, sizes={"g.N": 3, "N": [1, 2], "h.N": 300}).points
    assert [(point.case, point.params.get("N")) for point in points[:3]] == [("f", 1), ("f", 2), ("g", 3)]
    assert points[3].outcome == ("error", "N must be a whole number from -128 to 127, not 300.")
    assert subject_of(path).points[0].params == {"N": 127}


def test_a_faulty_function_spoils_only_itself(tmp_path):
    package = load_package(
        write_hat(tmp_path, function("bad", scalar("s", "struct point")), function("good"))
    )
    assert list(package.functions) == ["good"]
    with pytest.raises(BenchmarkError, match=r"code\.hat: function bad: argument 's'.*not a C number type"):
        package.function("bad")


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 100_000,
        "a = " + "[" * 80 + "]" * 80,
        "a" + ".a" * 200_000 + " = 1",
        "a = " + "{a=" * 100_000,
    ],
    ids=["open lists", "closed lists", "dotted key", "inline tables"],
)
def test_deep_nesting_is_refused(tmp_path, text):
    with pytest.raises(BenchmarkError, match="nested over 64"):
        load_package(write_hat(tmp_path, text, function("f")))


def test_an_oversized_file_is_refused(tmp_path):
    with open(tmp_path / "big.hat", "wb") as file:
        file.truncate(document.MAX_FILE_BYTES + 1)
    with pytest.raises(BenchmarkError, match="over 16 MiB"):
        load_package(tmp_path / "big.hat")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "a.hat").write_bytes(f"# é\n{EXAMPLE}".replace("\n", "\r\n").encode(encoding))
    assert list(load_package(tmp_path / "a.hat").functions) == ["scale_add", "column_major_trace"]


VALUES = [
    "1",
    "-1",
    "1.5",
    "true",
    '""',
    '"x"',
    '"\\u0000"',
    "[]",
    "[[1]]",
    '["a"]',
    "{}",
    "9" * 30,
    "1979-05-27",
]


@given(st.data())
@settings(max_examples=400)
def test_a_damaged_file_plans_or_gives_a_clear_error(tmp_path_factory, data):
    text = EXAMPLE
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(
            st.sampled_from([index + 2 for index in range(len(text)) if text.startswith("= ", index)])
        )
        # The old value moves to an unknown key, so that most files are still TOML.
        inline = text.rfind("{", 0, at) > text.rfind("}", 0, at)
        moved = f"{data.draw(st.sampled_from(VALUES))}{', ' if inline else chr(10)}old{at}_{len(text)} = "
        text = text[:at] + moved + text[at:]
    text = text[: data.draw(st.just(len(text)) | st.integers(0, len(text)))]
    path = tmp_path_factory.getbasetemp() / "fuzzed.hat"
    path.write_text(text)
    try:
        assert subject_of(path).suite == "hat"
    except BenchmarkError as error:
        assert "fuzzed.hat" in str(error)


HOST = Host("linux", "x86_64", frozenset({"avx2", "sse4_1", "bmi1", "sha_ni", "lm", "pni", "avx512_vnni"}))


@pytest.mark.parametrize(
    ("target", "unmet"),
    [
        (
            Target(
                "linux", "x86-64", ("AVX2", "", "+sse4.1", "+bmi", "+sha", "+64bit", "-avx512f", "+shstk")
            ),
            [],
        ),
        (Target("", "", ("+sse3,+avx512vnni",)), []),
        (Target("linux", "amd64", ("+avx512f", "AMX-TILE")), ["this CPU lacks avx512f, AMX-TILE"]),
        (Target("windows"), ["it needs windows, and this is linux"]),
        (Target("", "arm64", ("+neon",)), ["it needs an arm64 CPU, and this is x86_64"]),
    ],
)
def test_requirements(target, unmet):
    assert unmet_requirements(target, HOST) == unmet


def test_hatlibs_statistics():
    assert list(hatlib_statistics([6, 1, 5, 2, 4, 30]).values()) == pytest.approx([8, 5, 7 / 3, 11 / 3, 1])
    assert list(hatlib_statistics([2]).values()) == [2, 2, 2, None, 2]


def test_the_key_follows_the_binary_and_ignores_comments(tmp_path):
    path = write_hat(tmp_path, function("f", affine("A", "float*", [2], [1])))
    (tmp_path / "code.so").write_text("one")
    first = subject_of(path).identity
    path.write_text("# a comment\n" + path.read_text())
    assert subject_of(path).identity == first
    (tmp_path / "code.so").write_text("two")
    assert subject_of(path).identity != first
