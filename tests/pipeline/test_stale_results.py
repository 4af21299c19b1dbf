"""A stored time stands only while all that its worker used is as it was."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from steadybench.measure.environment import changes_speed
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.prune import unused_files
from steadybench.records.store import record_files
from steadybench.runner.supervisor import supervise

# The row's `seen` is what `read()` gave in the case's set-up.
BENCH = """
import ctypes, importlib, os, subprocess, sys, tempfile
from pathlib import Path
from steadybench import BenchmarkCase, Sampling, SkipCase
HERE = Path(__file__).parent
def read():
    %s
CASES = [BenchmarkCase(
    "case", "g", ({},), lambda _: read(), lambda x: x, id, modes=["hot_op"],
    sampling=Sampling(warmup=0, repeats=1), details=lambda _, seen, *rest: {"seen": seen},
)]
"""


def write(project, body, file="bench.py"):
    (path := project.folder / file).parent.mkdir(exist_ok=True)
    path.write_text(BENCH % "\n    ".join(body.splitlines()))
    project.config |= {"rounds": 1, "cases": {"files": [file]}}


def seen(project):
    project.measure()
    return [row.get("seen") or row["status"] for row in project.rows()]


def compile_c(source, output, *flags):
    source = f"#include <stdio.h>\n#include <stdlib.h>\n{source}"
    subprocess.run(["cc", "-xc", "-", "-o", output, *flags], input=source.encode(), check=True)


def test_each_thing_that_a_worker_used_is_measured_again_and_nothing_else_is(project, monkeypatch, tmp_path):
    def library(value):
        compile_c(f"int value(void) {{ return {value}; }}", "libk.so", "-shared", "-fPIC")

    library(1)
    compile_c(
        'int value(void) { return fgetc(fopen("native.txt", "r")) - 48 + !!getenv("K_FAST"); }',
        *("libreader.so", "-shared", "-fPIC"),
    )
    Path("data").mkdir()
    for name in ("data/a.txt", "native.txt", "for_child.txt", tmp_path / "outside.txt", "unused.txt"):
        Path(name).write_text("1")
    Path("by_name.py").write_text("N = 1")
    write(
        project,
        f"""try: import optional
except ImportError: optional = None
Path("out.log").write_text(str(os.getpid())), Path("out.log").read_text(), dict(os.environ)
with tempfile.TemporaryDirectory() as made: subprocess.run(f"echo > {{made}}/x", shell=True), open(made + "/x")
return sum([
    bool(optional), importlib.import_module("by" + "_name").N, os.path.exists("switch"),
    ctypes.CDLL(str(HERE / "libk.so")).value(), ctypes.CDLL(str(HERE / "libreader.so")).value(),
    *(int(path.read_text()) for path in Path("data").glob("*.txt")),
    int(open({str(tmp_path / "outside.txt")!r}).read()),
    int(subprocess.check_output("cat for_*.txt", shell=True)), int(os.getenv("MINE", 0)),
])""",
    )
    assert seen(project) == ["6"]
    for name in ("unused.txt", "new.py", "data/notes.md", "out.log"):
        Path(name).write_text("2")
    Path("data/a.txt").write_text("1")
    monkeypatch.setenv("UNREAD", "1")
    assert project.plan().jobs == []

    def only_change(cause):
        planner = Planner(parse_config(project.config), project.results)
        assert planner.plan("cases").jobs and planner.new_reasons() == [
            f"cases: bench.py: measuring again: {cause}"
        ]

    for name, content, cause in [
        ("optional.py", "", "the module optional is new"),
        ("by_name.py", "N = 2", "by_name.py changed"),
        ("switch", "", "switch is new"),
        ("libk.so", "", "libk.so changed"),
        ("native.txt", "2", "native.txt changed"),
        ("for_child.txt", "2", "for_child.txt changed"),
        ("data/a.txt", "2", "data/a.txt changed"),
        ("data/b.txt", "2", "the listing data/*.txt changed"),
        (tmp_path / "outside.txt", "2", f"{tmp_path}/outside.txt changed"),
    ]:
        before = Path(name).read_bytes() if os.path.exists(name) else None
        Path(name).write_text(content)
        only_change(cause)
        os.remove(name) if before is None else Path(name).write_bytes(before)
    for name in ("MINE", "K_FAST"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "1")
            only_change(f"the variable {name} is new")
    assert project.plan().jobs == []

    library(2)
    assert seen(project) == ["7"]
    library(1)  # its rounds count again
    assert project.plan().jobs == [] and seen(project) == ["6"]
    assert [row.cells["seen"] for row in Folder(project.results).table("cases").rows] == [6]


def test_inputs_that_are_used_in_roundabout_ways(project, monkeypatch):
    for name in ("a.txt", "v1", "v2", "source", "tree/a", "results/mine", "k.c"):
        Path(name).parent.mkdir(exist_ok=True), Path(name).write_text("1")
    Path("by_path.py").write_text("N = 1"), Path("out").mkdir(), os.symlink("v1", "link")
    Path("Makefile").write_text("built: k.c\n\tcp k.c built"), Path("built").write_text("1")
    Path("tool").write_text("#!/bin/sh\ncat link Makefile; echo $FOR_TOOL")
    write(
        project,
        """import importlib.util, shutil
tempfile.NamedTemporaryFile(dir=HERE).close(), os.stat(HERE)
spec = importlib.util.spec_from_file_location("k", HERE / "by_path.py")
spec.loader.exec_module(importlib.util.module_from_spec(spec))
os.chmod("tool", 0o755), subprocess.run("./tool"), os.path.getmtime("source"), open("results/mine")
os.makedirs("out", exist_ok=True), shutil.copytree("tree", "out/tree"), open("run.log", "a")
[path.read_text() for path in HERE.glob("*.txt")], os.getenv("NUM_TOKENS"), dict(os.environ).get("COPIED")
if not os.path.exists("cache"): Path("cache").write_text("1")
return int(open("cache").read())""",
    )
    assert seen(project) == ["1"]
    shutil.rmtree("out")
    assert project.plan().jobs == []
    for name in ("by_path.py", "tool", "k.c", "source", "results/mine", "tree/b", "b.txt", "cache"):
        before = Path(name).read_bytes() if os.path.exists(name) else None
        Path(name).write_text("2")
        assert project.plan().jobs, name
        os.remove(name) if before is None else Path(name).write_bytes(before)
    for name in ("FOR_TOOL", "NUM_TOKENS", "COPIED"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "1")
            assert project.plan().jobs, name
    Path("v2").write_text("2")
    assert project.plan().jobs == []
    os.remove("link"), os.symlink("v2", "link")
    assert project.plan().jobs


def test_a_library_counts_by_the_link_that_led_to_it(project):
    for value in (1, 2):
        compile_c(f"int inner(void) {{ return {value}; }}", f"libinner.so.{value}", "-shared", "-fPIC")
    os.symlink("libinner.so.1", "libinner.so")
    flags = ("-shared", "-fPIC", "-L.", "-linner", "-Wl,-rpath,$ORIGIN")
    compile_c("int inner(void); int value(void) { return inner(); }", "libk.so", *flags)
    write(project, 'return ctypes.CDLL("./libk.so").value()')
    assert seen(project) == ["1"]
    os.remove("libinner.so"), os.symlink("libinner.so.2", "libinner.so")
    assert seen(project) == ["2"]


def test_a_skip_lasts_only_while_its_file_is_missing(project):
    write(project, 'if not Path("data").exists(): raise SkipCase("no data")\nreturn 1')
    assert seen(project) == ["skipped"] and project.plan().jobs == []
    Path("data").touch()
    assert seen(project) == ["1"]


def test_equal_files_in_two_folders_are_two_cases_and_a_move_changes_neither(project, monkeypatch):
    for name in "12":
        write(project, 'return int((HERE / "n").read_text())', f"{name}/bench.py")
        Path(name, "n").write_text(name)
    project.config["cases"]["files"] = ["*/bench.py"]
    assert seen(project) == ["1", "2"]
    copy = Path(shutil.copytree(project.folder, project.folder.with_name("copy")))
    project.folder, project.results = copy, copy / "results"
    monkeypatch.chdir(copy)
    assert project.plan().jobs == []
    Path("2/n").write_text("3")
    assert [job.subject.name for job in project.plan().jobs] == ["2/bench.py"]


def test_rounds_from_before_and_after_an_edit_are_never_pooled(project):
    write(project, 'return int(open("n").read())')
    project.config["rounds"] = 2
    plan = project.plan()
    for job in sorted(plan.jobs, key=lambda job: job.round):
        Path("n").write_text(str(job.round))
        supervise(job, project.results)
    merge(plan.manifest, project.results)
    assert [(row["seen"], row["rounds"]) for row in project.rows()] == [("2", "1")]
    assert len(project.plan().jobs) == 2


def test_a_file_that_changes_while_it_is_used_is_named_and_measured_again(project):
    Path("n").write_text("1")
    write(project, 'n = int(open("n").read())\nif n == 1: os.system("echo 2 > n")\nreturn n')
    assert seen(project) == ["1"] and project.rows()[0]["note"] == "n changed while in use"
    assert seen(project) == ["2"] and project.plan().jobs == []


def test_a_package_that_is_installed_again_under_its_version_is_noticed(project, monkeypatch, tmp_path):
    site = tmp_path / "site-packages"

    def install(value):
        shutil.rmtree(site, ignore_errors=True)
        (info := site / "mine-1.dist-info").mkdir(parents=True)
        (site / "mine.py").write_text(f"N = {value}")
        (info / "METADATA").write_text("Name: mine\nVersion: 1")
        (info / "direct_url.json").write_text("{}")
        (info / "RECORD").write_text(f"mine.py,sha256={value},5")

    monkeypatch.setenv("PYTHONPATH", str(site))
    write(project, 'return __import__("mi" + "ne").N')
    install(1)
    assert seen(project) == ["1"]
    install(1)
    assert project.plan().jobs == []
    install(22)
    assert seen(project) == ["22"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *(
            (name, True)
            for name in ("JAX_DISABLE_JIT", "TORCHDYNAMO_DISABLE", "OPENBLAS_CORETYPE", "LD_PRELOAD")
        ),
        *(
            (name, False)
            for name in ("TORCH_HOME", "OMP_NUM_THREADS", "TF_VAR_password", "POLARS_CLOUD_TOKEN")
        ),
    ],
)
def test_the_variables_in_the_key(name, counts):
    assert changes_speed(name) == counts


def test_no_old_round_outlives_a_forced_run_that_never_reached_it(project):
    project.cases("a", file="a.py"), project.cases("b", file="b.py")
    project.measure()
    planner = Planner(parse_config(project.config), project.results, forced=["cases"])
    first = planner.plan("cases").jobs[0]
    assert project.plan().jobs == []  # as after a dry run
    planner.retire_replaced()
    supervise(first, project.results)

    assert [
        (row.cells["case"], row.cells["rounds"]) for row in Folder(project.results).table("cases").rows
    ] == [("a", 1)]
    assert len(Folder(project.results, as_of="9999").table("cases").rows) == 2
    project.trail(), project.measure()
    assert project.started() == ["a", "b", "b"] and project.plan().jobs == []


def test_a_failure_from_the_future_gives_way_to_its_retry(project):
    project.cases("a"), project.on_setup("a", "1 / 0")
    project.measure()
    (path,) = record_files(project.results, "cases")
    record = json.loads(path.read_text())
    record["points"][0]["measured_at"] = "2999-01-01T00:00:00+00:00"
    path.write_text(json.dumps(record))
    os.remove("a.do")
    project.measure()
    assert project.statuses() == {"a": "ok"} and project.plan().jobs == []


def test_prune_keeps_what_it_cannot_read_or_plan(project, monkeypatch, capsys):
    def unused():
        return {
            what.split()[0] for _, what in unused_files(parse_config(project.config), project.results)
        } - {"its"}

    project.cases("a", file="a.py"), project.cases("b", file="b.py")
    project.config["rounds"] = 1
    project.measure()
    with monkeypatch.context() as patch:
        patch.setenv("JAX_DISABLE_JIT", "1")
        assert unused() == set()
    Path("a.py").write_text("import elsewhere")
    project.config["cases"]["files"] = ["a.py"]
    (project.results / "records" / "cases" / "cut.json").write_text("{")
    assert unused() == {"b.py"}
    assert "a.py are kept: it cannot be planned just now (a.py, line 1" in capsys.readouterr().err
