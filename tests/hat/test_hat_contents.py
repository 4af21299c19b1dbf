"""The key and the link cache follow every file behind a package, and not the folder that the project is in."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hat_support import case_of, compile_c, function, reference, subject_of, time_here, write_hat

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat import builder, contents
from steadybench.hat.target import Host

TABLE = function("f", returns="int")


def key(path, **settings):
    subject = subject_of(path, **settings)
    return subject.identity, subject.environment


def answers(path, number):
    return time_here(path, references={"f": reference(path.parent, f"def f(): return {number}")}).checked


def build_object(folder, number):
    compile_c(folder, f"int f(void) {{ return {number}; }}", "objects/x.o", ["-c", "-fPIC"])


@pytest.mark.parametrize(
    "commands",
    [
        "ar csrDT code.a objects/x.o",
        "ar csrDT objects/in.a objects/x.o && ar csrDT code.a objects/in.a",
        "ar csrD objects/in.a objects/x.o && ar csrDT code.a objects/in.a",
        "ar csrDT objects/in.a objects/x.o && ln -s objects/in.a code.a",
        "ar csrDT objects/libin.a objects/x.o && echo 'INPUT(-lin)' > objects/list.ld"
        " && echo '/* INPUT(no.o) */ GROUP ( \"objects/list.ld\" AS_NEEDED(-lm) )' > code.a",
        'cc -shared objects/x.o -o objects/$$.so && echo "INPUT(objects/$$.so)" > code.a',
    ],
    ids=["thin", "thin in thin", "full in thin", "link to thin", "scripts", "script for a shared library"],
)
def test_a_rebuilt_object_is_linked_and_measured_again(tmp_path, commands):
    (tmp_path / "objects").mkdir()
    path, keys = write_hat(tmp_path, TABLE, link_target="code.a"), []
    for number in (1, 2):
        build_object(tmp_path, number)
        subprocess.run(f"rm -f code.a objects/*.a && {commands}", shell=True, cwd=tmp_path, check=True)
        keys.append(key(path))
        assert answers(path, number)
    assert keys[0] != keys[1]


def test_a_missing_member_is_named_and_no_old_link_stands_in(tmp_path):
    (tmp_path / "objects").mkdir()
    build_object(tmp_path, 1)
    subprocess.run(["ar", "csrDT", "code.a", "objects/x.o"], cwd=tmp_path, check=True)
    path = write_hat(tmp_path, TABLE, link_target="code.a")
    assert answers(path, 1)
    (tmp_path / "objects" / "x.o").unlink()
    with pytest.raises(BenchmarkError, match=r"thin archive.*objects/x\.o is missing"):
        case_of(path)


@pytest.mark.parametrize("name", ["tables/deep/lut.bin", "detail/step.inl"])
def test_deployed_folders_and_a_kernels_includes_are_in_the_key(tmp_path, name):
    kernel = function("k", table="device_functions") + 'provider = "k.cu"\nlaunch_parameters = [1,1,1,1,1,1]'
    path = write_hat(tmp_path, kernel, dependencies='deploy_files = ["tables"]')
    (tmp_path / "tables" / "deep").mkdir(parents=True)
    (tmp_path / "detail").mkdir()
    (tmp_path / "k.cu").write_text('#include "detail/all.cuh"')
    (tmp_path / "detail" / "all.cuh").write_text('#include "all.cuh"\n # include "step.inl"')
    (tmp_path / name).write_text("one")
    first = key(path)
    (tmp_path / name).write_text("two")
    assert key(path) != first


def test_the_key_moves_with_the_project_and_tells_copies_apart(tmp_path, monkeypatch):
    package = tmp_path / "a" / "p"
    package.mkdir(parents=True)
    compile_c(package, "int helper;", "libhelper.so")
    write_hat(package, TABLE, dependencies='deploy_files = ["libhelper.so"]')
    shutil.copytree(package, package.with_name("q"))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    keys = {}
    for project in "ab":
        monkeypatch.chdir(tmp_path / project)
        monkeypatch.setenv("LD_LIBRARY_PATH", os.path.abspath("lib"))
        keys |= {project + folder: key(Path(folder, "code.hat").resolve()) for folder in "pq"}
    assert keys["ap"] == keys["bp"] and keys["ap"][0] != keys["aq"][0]


def test_another_packages_reference_is_not_in_the_key(tmp_path):
    path = write_hat(tmp_path, TABLE)
    assert key(path, references={"g": reference(tmp_path, "")}) == key(path)


def test_an_unreadable_binary_costs_only_its_rows(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(contents, "script_inputs", refuse)
    (tmp_path / "code.so").touch()
    (point,) = subject_of(write_hat(tmp_path, TABLE)).points
    assert point.outcome == ("error", f"{tmp_path / 'code.so'}: cannot be read (Permission denied).")


def test_only_a_feature_that_computes_skips_a_package_and_the_note_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "this_host", lambda: Host("linux", "x86_64", frozenset({"sse2"})))
    path = write_hat(tmp_path, TABLE, '[target.required.CPU]\nextensions = ["+rtm", "+rdseed", "+avx2"]')
    with pytest.raises(SkipCase, match=r"lacks avx2\. .*`check_target`"):
        case_of(path)
