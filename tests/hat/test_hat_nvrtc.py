"""What kernels written for nvcc expect of the compiler. It is the real NVRTC, which needs no GPU."""

import pytest

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat import nvrtc
from steadybench.hat.cuda import runs_on

KERNEL = "%s\n__global__ void k(float *y) { %s }"


@pytest.fixture
def compiled(tmp_path):
    try:
        compiler = nvrtc.Compiler()
    except SkipCase as missing:
        pytest.skip(str(missing))

    def compile(body, before="", capability=90):
        (tmp_path / "k.cu").write_text(KERNEL % (before, body))
        return compiler.compile(tmp_path / "k.cu", "k", capability)[0]

    return compile


def test_hoppers_own_instructions_compile_for_it_alone(compiled):
    body = 'asm volatile("wgmma.fence.sync.aligned;");'
    assert compiled(body).startswith(b"\x7fELF")
    with pytest.raises(BenchmarkError, match="wgmma"):
        compiled(body, capability=80)


def test_infinity_and_nan_need_no_header(compiled):
    ptx = compiled("y[0] = -INFINITY; y[2] = NAN;", capability=990).lower()
    assert any(bits in ptx for bits in (b"ff800000", b"-8388608"))
    assert any(bits in ptx for bits in (b"7fc00000", b"2143289344"))


def test_the_standard_headers_have_cs_values(compiled):
    names = ("float.h", "cfloat", "limits.h", "cstdint", "cmath", "stddef.h", "assert.h", "stdio.h")
    facts = (
        "FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f",
        "DBL_MAX == 0x1.fffffffffffffp1023 && DBL_EPSILON == 0x1p-52 && sizeof(FLT_MAX) == 4",
        "INT_MAX == 0x7fffffff && INT_MIN == -INT_MAX - 1 && sizeof(INT_MIN) == 4 && UINT_MAX == ~0u",
        "UINT64_MAX == ~0ull && INT64_MIN < 0 && INT8_MIN == -128 && UCHAR_MAX == 255",
        "sizeof(std::int16_t) == 2 && sizeof(uintptr_t) == sizeof(void *) && M_PI > 3.141592 && M_PI < 3.141593",
    )
    before = "".join(f"#include <{name}>\n" for name in names)
    assert compiled("".join(f"static_assert({fact});" for fact in facts), before)


def test_cuda_13s_folder_of_cub_is_searched(compiled, tmp_path, monkeypatch):
    folder = tmp_path / "toolkit" / "include" / "cccl" / "cub"
    folder.mkdir(parents=True)
    (folder / "made_up.cuh").write_text("#define FOUND 1\n")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    assert compiled("y[0] = FOUND;", "#include <cub/made_up.cuh>")


@pytest.mark.parametrize(
    ("wanted", "capabilities"),
    [
        ("sm_90", [90, 100, 103, 120]),
        ("sm_90a", [90]),
        ("sm_100f", [100, 103]),
        ("", [80, 90, 100, 103, 120]),
    ],
)
def test_a_package_for_one_chip_or_family_runs_on_no_other(wanted, capabilities):
    assert [each for each in (80, 90, 100, 103, 120) if runs_on(wanted, each)] == capabilities
