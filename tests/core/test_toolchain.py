import ctypes

import pytest

from steadybench.toolchain import build


@pytest.fixture
def source(tmp_path, monkeypatch):
    if build.compiler_version(cxx=False) is None:
        pytest.skip("needs a C compiler")
    monkeypatch.setenv("STEADYBENCH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "my file.c").write_text("int answer(void) { return 41; }")
    return tmp_path / "my file.c"


def test_a_build_is_reused_only_for_the_same_source_and_cpu(source, monkeypatch):
    first = build.shared_library("answer", [source])
    built_at = first.stat().st_mtime_ns
    assert build.shared_library("answer", [source]).stat().st_mtime_ns == built_at
    source.write_text("int answer(void) { return 42; }")
    second = build.shared_library("answer", [source])
    assert [ctypes.CDLL(str(library)).answer() for library in (first, second)] == [41, 42]
    monkeypatch.setattr(build, "cpu_flags", lambda: frozenset({"another"}))
    assert build.shared_library("answer", [source]) != second


def test_a_failed_build_says_why_and_caches_nothing(source, monkeypatch):
    source.write_text("not C")
    with pytest.raises(build.BuildError, match="could not build answer"):
        build.shared_library("answer", [source])
    assert list((build.cache_folder() / "native").iterdir()) == []
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(build.NoCompiler, match="set CC"):
        build.shared_library("answer", [source])
