import ctypes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybench.toolchain import archives, build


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


@pytest.mark.parametrize("way", ["flag", "flags file", "header", "wrapper"])
def test_whatever_steers_the_compiler_is_in_the_identity_and_the_cache(source, monkeypatch, way):
    source.write_text("int answer(void) { return N; }")
    side, found = source.with_name("side"), set()
    for number in (1, 2):
        command, content = {
            "flag": (f"cc -DN={number}", ""),
            "flags file": (f"cc @{side}", f"-DN={number}"),
            "header": (f"cc -include {side}", f"#define N {number}"),
            "wrapper": (str(side), f'#!/bin/sh\nexec cc -DN={number} "$@"'),
        }[way]
        side.write_text(content)
        side.chmod(0o755 if way == "wrapper" else 0o644)
        monkeypatch.setenv("CC", command)
        assert ctypes.CDLL(str(build.shared_library("answer", [source]))).answer() == number
        found.add(build.compiler_version(cxx=False))
    assert len(found) == 2


def test_a_search_path_is_in_the_identity_and_an_open_quote_is_no_compiler(source, monkeypatch):
    before = build.compiler_version(cxx=False)
    monkeypatch.setenv("CPATH", "elsewhere")
    assert build.compiler_version(cxx=False) != before
    monkeypatch.setenv("CC", "cc '-O2")
    assert build.compiler_version(cxx=False) is None


@given(
    st.lists(st.sampled_from([*'()"\n/0', "/*", "*/", "INPUT", "// ", "x.a/\n", " " * 9, "60"]), max_size=40)
)
@settings(max_examples=200)
def test_any_archive_or_script_gives_a_list(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "x.a"
    path.write_text("".join(pieces))
    assert all(archives.script_inputs(path))
    path.write_text(f"!<thin>\n{'//':48}{'60':10}`\n" + "".join(pieces))
    assert len(archives.thin_members(path)) <= len(pieces)
