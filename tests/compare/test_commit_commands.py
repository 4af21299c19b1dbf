"""`bisect` and `history` on real repositories. Times come from each case's own timer, so none depends on speed."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from steadybench.cli.main import main
from steadybench.compare.commits import bisection, history, line, search
from steadybench.compare.commits.jobs import Jobs
from steadybench.compare.commits.versions import Versions
from steadybench.compare.revisions import BuildFailure, Tree
from steadybench.stats import steps

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

BENCH = """
from steadybench import BenchmarkCase
{before}

timer = lambda prepared: lambda calls: calls * {ms} / 1e3
CASES = [BenchmarkCase("x", "test", ({{}},), dict, dict, lambda _: 1, modes=("hot_op",), timer=timer)]
"""


def bench(ms="work.MS", before="import work"):
    return {"bench.py": BENCH.format(ms=ms, before=before)}


def work(ms):
    return {"work.py": f"MS = {ms}\n"}


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(files=(), subject="edit"):
    for name, content in dict(files).items():
        Path(name).write_text(content)
    git("add", ".")
    git("commit", "--allow-empty", "-m", subject)
    return git("rev-parse", "HEAD")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    git("init", "-b", "main")
    # Readings without noise need few pairs, and each pair is two processes.
    monkeypatch.setattr(bisection, "MIN_PAIRS", 3)
    monkeypatch.setattr(search, "CONFIRMING_PAIRS", (3, 3))
    monkeypatch.setattr(history, "FIRST_PAIRS", 2)
    monkeypatch.setattr(steps, "PAIRS_BESIDE_STEP", 2)
    return folder.resolve()


def bisect(capsys, *arguments):
    code = main(["bisect", "bench.py", *arguments, "--json", "-"])
    return code, json.loads(capsys.readouterr().out)


def state():
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    return {path: content for path, content in files.items() if path.parts[:2] != (".git", "steadybench")}


def rows():
    with open("results/history.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_bisect_looks_past_an_edited_benchmark_and_a_broken_commit_into_a_merge(capsys):
    good = commit(work(2))  # which has no benchmark yet
    git("checkout", "-b", "feature")
    culprit = commit(work(4), "slow \x1b[31m")
    git("checkout", "main")
    broken = commit({**bench(), "work.py": "MS = ("})
    commit({**bench("10 * work.MS"), **work(2)})
    git("merge", "feature", "-m", "merge")
    Path("work.py").write_text("MS = 100")
    git("add", "work.py")
    Path("untracked").touch()
    before = state()
    code, found = bisect(capsys, good, "HEAD")
    assert (code, found["commit"], found["merged_by"]) == (0, culprit, git("rev-parse", "HEAD"))
    assert found["ci_low"] < found["ratio"] == pytest.approx(2) and not found["edits_cases"]
    assert {each["commit"] for each in found["skipped"]} <= {broken}
    assert state() == before and list(Path(".git/steadybench/records/compare").glob("*.json"))


def test_a_file_that_holds_the_code_under_test_is_blamed_with_a_warning(capsys):
    good, bad = commit({**bench("work.MS"), **work(2)}), commit(bench("2 * work.MS"))
    code, found = bisect(capsys, good, bad, "--threshold", "20")
    assert (code, found["commit"], found["edits_cases"]) == (0, bad, True)
    assert "edits bench.py itself" in found["notes"][0]


def test_the_working_trees_data_must_not_pass_for_no_slowdown(capsys):
    good = commit({**bench("MS", "MS = int(open('ms.txt').read())"), "ms.txt": "2"})
    code, found = bisect(capsys, good, commit({"ms.txt": "4"}), "--threshold", "20")
    assert (code, found["outcome"]) == (1, "undecided") and "ms.txt from the working tree" in found["notes"][
        0
    ]


def test_a_binary_of_the_working_tree_is_warned_of_from_records_too(capsys, monkeypatch):
    monkeypatch.setattr("steadybench.report.style.save", lambda figure, path: None)
    read = "[open(name, 'rb').read() for name in ('data', 'kernel.so')]"
    commit({**bench("2", read), ".gitignore": "data\n*.so", "data": "1", "kernel.so": "\x7fELF"})
    for measured in ("1 commit ", "0 commits"):
        assert main(["history", "bench.py", "main"]) == 0
        said = capsys.readouterr().out
        assert f"Measured {measured}" in said and "read kernel.so from the working tree" in said


def test_an_installed_copy_must_not_pass_for_the_commits_package(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("steadybench.report.style.save", lambda figure, path: None)
    library, own = tmp_path / "site-packages", "packages/core/src/work/__init__.py"
    for folder in (library / "work", Path(own).parent, Path("tests/numpy")):
        folder.mkdir(parents=True)
    (library / "work/__init__.py").write_text("MS = 2")
    monkeypatch.setenv("PYTHONPATH", str(library))
    first = commit({**bench(), own: "MS = 2", "tests/numpy/test_sums.py": ""})
    good, bad = commit({"tests/numpy/test_sums.py": "# more"}), commit({own: "MS = 4"})
    remark = (
        "installed `work` ran, so changes to packages/core/src/work do not show (add packages/core/src to"
    )

    code, found = bisect(capsys, good, bad, "--threshold", "20")
    assert (code, found["outcome"]) == (1, "undecided") and remark in found["notes"][0]
    assert bisect(capsys, first, good, "--threshold", "20")[1]["outcome"] == "none"
    main(["compare", "bench.py", "--revisions", first, good, bad])
    assert remark in capsys.readouterr().out
    for _ in range(2):  # the second time from records
        assert main(["history", "bench.py", f"{good}..{bad}"]) == 0
        assert remark in capsys.readouterr().out and remark in rows()[-1]["note"]

    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["packages/core/src", str(library)]))
    assert bisect(capsys, good, bad, "--threshold", "20")[1]["commit"] == bad
    assert main(["history", "bench.py", f"{good}..{bad}"]) == 0
    assert (float(rows()[-1]["relative"]), rows()[-1]["note"]) == (pytest.approx(2), "")


@pytest.mark.parametrize(("package", "is_home"), [("python/fast", True), ("lib/fast", True), ("lib", False)])
def test_a_copys_packages_come_before_installed_ones(package, is_home, repository, tmp_path):
    (tmp_path / package).mkdir(parents=True)
    (tmp_path / package / "__init__.py").touch()
    folders = Tree(repository, tmp_path).search_path().split(os.pathsep)
    assert (str(tmp_path / package.split("/")[0]) in folders) == is_home


def test_an_interrupted_history_goes_on_and_a_new_commit_measures_only_itself(capsys, monkeypatch, tmp_path):
    built, compare, subject = tmp_path / "built", Jobs.compare, '=1+1, "$x$" <b>'
    flags = [
        "--build",
        f"cat source >> {built} && test $(cat source) != no && echo MS = $(cat source) > work.py",
    ]
    first = commit({**bench(), "source": "2\n"})
    commits = [first, commit({"source": "4\n"}, subject), commit({"source": "no\n"})]

    def interrupted(self, a, b, *arguments):
        if b.hash == commits[2]:
            raise KeyboardInterrupt
        return compare(self, a, b, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Jobs, "compare", interrupted)
        assert main(["history", "bench.py", "HEAD~2..HEAD", *flags]) == 130
    assert main(["history", "bench.py", "HEAD~2..HEAD", *flags]) == 0
    assert "Measured 1 commit " in capsys.readouterr().out
    assert [
        (row["commit"], row["status"], row["relative"], row["step"], row["steady_ms"]) for row in rows()
    ] == [
        (commits[0], "ok", "1", "", "2"),
        (commits[1], "ok", "2", "2", "4"),
        (commits[2], "error", "", "", ""),
    ]
    assert rows()[1]["subject"] == f"'{subject}" and "the build exited with code 1" in rows()[2]["note"]
    assert Path("results/history.png").stat().st_size and git("status", "--porcelain") == ""

    monkeypatch.setattr("steadybench.report.style.save", lambda figure, path: None)
    built.write_text("")
    assert main(["history", "bench.py", "main", *flags]) == 0 and built.read_text() == ""
    commit({"source": "3\n"})
    assert main(["history", "bench.py", "HEAD~2..HEAD", *flags]) == 0
    assert built.read_text().split() == ["2", "3"]
    assert [(row["relative"], row["step"], row["relative_to"]) for row in rows()] == [
        ("2", "", first),
        ("", "", first),
        ("1.5", "0.75", first),
    ]
    assert "which has no time" in rows()[2]["note"]

    capsys.readouterr()
    assert main(["history", "bench.py", "HEAD~1..HEAD", "--build", "exit 3"]) == 2
    assert "the build exited with code 3" in capsys.readouterr().err


def test_one_version_of_the_cases_is_preferred_only_if_it_imports_the_project(repository):
    def versions():
        return Versions(repository, repository / "bench.py", line.line_of_range(repository, "main", None))

    Path("package").mkdir()
    commit({**work(2), "package/__init__.py": "", "package/os.py": ""})
    commit(bench("2", "import os"))
    commit(bench("3", "import os"))
    own = versions()
    assert own.are_several and not own.uses_the_project(is_built=True)
    assert [own.differ(*own.line[at : at + 2]) for at in (0, 1)] == [False, True]
    Path("bench.py").write_text(bench("3", "from work import MS")["bench.py"])
    assert versions().uses_the_project(is_built=False) and versions().newest_name == "the working tree's"
    for before in ("import package.os", "from . import helper"):
        Path("bench.py").write_text(bench("3", before)["bench.py"])
        assert versions().uses_the_project(is_built=False)
    for module in ("ctypes", "an_extension"):
        Path("bench.py").write_text(bench("3", f"import {module}")["bench.py"])
        assert [versions().uses_the_project(is_built) for is_built in (False, True)] == [False, True]


def test_a_line_leads_through_the_parent_that_has_the_good_commit(repository):
    def hashes(commits):
        return [each.hash for each in commits]

    root = commit()
    git("checkout", "-b", "feature")
    side = commit(subject="side")
    git("checkout", "main")
    trunk = commit(subject="trunk")
    git("merge", "feature", "-m", "merge")
    good, merge = (line.commit_named(repository, name) for name in (side, "HEAD"))
    assert hashes(line.line_between(repository, good, merge)) == [side, merge.hash]
    assert hashes(line.line_of_range(repository, "main", None)) == [root, trunk, merge.hash]
    assert hashes(line.line_of_range(repository, "main", 1)) == [trunk, merge.hash]


def test_a_copy_has_its_submodules_and_a_build_leaves_the_working_tree_alone(repository, tmp_path):
    git("init", "library")
    os.chdir("library")
    commit({"file": "old"})
    os.chdir(repository)
    old = commit({".gitignore": "made\n", "made": "stale"})
    Path("library/file").write_text("edited")
    log, command = tmp_path / "build.log", "cat library/file >> made"
    trees = [
        Tree.built(repository, each, tmp_path / name, command, log) for name, each in (("a", old), ("b", "."))
    ]
    assert [(tree.folder / "made").read_text() for tree in trees] == ["old", "edited"]
    assert Path("made").read_text() == "stale"
    with pytest.raises(BuildFailure, match=r"code 2 \(x.c:1: error: no\)\. See .*build.log"):
        Tree.built(repository, old, tmp_path / "c", "echo x.c:1: error: no; echo done; exit 2", log)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "bench.py", "HEAD", "HEAD~1"], "Swap them"),
        (["bisect", "bench.py", "HEAD", "main"], "the same commit"),
        (["bisect", "bench.py", "nope", "HEAD"], "knows no revision 'nope'"),
        (["bisect", "HEAD~1", "HEAD", "bench.py"], "not a .py or .hat file"),
        (["bisect", "other.py", "HEAD~1", "HEAD"], "no such file"),
        (["bisect", "bench.py", "HEAD~1", "HEAD", "--json", ".git"], "is a folder"),
        (["bisect", "bench.py", "HEAD~1", "HEAD", "--build", "false"], "GOOD and BAD must both run"),
        (["bisect", "bench.py", "HEAD~1", "HEAD", "--modes", "warm"], "--modes"),
        (["history", "bench.py", "HEAD..HEAD~1"], "the older end first"),
        (["history", "bench.py", "HEAD~9..HEAD"], "knows no range"),
        (["history", "bench.py", "main", "--records", "work.py"], "cannot be written"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    commit({**bench(), **work(2)})
    commit()
    assert main(arguments) == 2 and message in capsys.readouterr().err
    assert git("status", "--porcelain") == ""


def test_without_ruptures_history_says_so_before_it_measures(monkeypatch, capsys):
    monkeypatch.setattr("steadybench.cli.history.find_spec", lambda name: None)
    assert main(["history", "bench.py", "HEAD"]) == 2
    assert "pip install ruptures" in capsys.readouterr().err
