"""`steadybench report`: tables from records alone, of this release and of format 1."""

import csv
import json
import shutil
import tarfile
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import pytest

from steadybench.cli.main import main
from steadybench.files.bundle import bundle
from steadybench.pipeline.config import load_config
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.merge import read_made
from steadybench.pipeline.prune import unused_files
from steadybench.records.store import read_record
from steadybench.toolchain.cpu import cpu_name

TABLE = "results/cases.csv"


def report(*arguments):
    assert main(["report", *map(str, arguments), "--out", "out"]) == 0
    with open("out/cases.csv", newline="") as file:
        return list(csv.DictReader(file))


def filled(rows):
    """Only a point that was held up has `cores_awaited`, so two tables need not have the same columns."""
    return [{name: text for name, text in row.items() if text} for row in rows]


def contents(folder, pattern):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).glob(pattern)}


def test_records_alone_give_the_same_table_after_edits_removals_and_rows_without_a_job(project):
    project.cases("kept", "removed", "wrong")
    Path("wrong.wrong").touch()
    project.measure()
    project.cases("kept", "wrong")
    Path("broken.py").write_text("1 / 0")
    project.cases("=other", file="other.py")
    project.measure()
    assert project.statuses() == {"kept": "ok", "wrong": "wrong", "broken": "error", "'=other": "ok"}
    shutil.copytree("results/records", "theirs/records")
    stored = contents("theirs", "**/*.*")
    report("theirs")
    assert Path("out/cases.csv").read_bytes() == Path(TABLE).read_bytes()
    assert "=other" in Path("out/report.html").read_text() and Path("out/cases.png").exists()
    assert contents("theirs", "**/*.*") == stored


def test_as_of_shows_what_was_replaced_or_dropped(project):
    project.cases("a", "b")
    project.measure()
    before, then = project.rows(), datetime.now(UTC).isoformat()
    project.cases("a")
    project.measure()
    assert report("results", "--as-of", then) == before
    assert filled(report("results", "--as-of", "now")) == filled([before[1], *project.rows()])


def test_one_record_is_enough_for_its_rows(project):
    project.cases("a")
    project.config["rounds"] = 1
    project.measure()
    shutil.copytree("results/records/cases", "one/records/cases")
    assert report("one") == project.rows()


@pytest.mark.parametrize("change", [{cpu_name(): "Other CPU"}, {'"host":"': '"host":"other-'}])
def test_machines_stay_apart_and_are_labelled(project, change):
    project.cases("a")
    project.measure()
    shutil.move("results", "ana")
    shutil.copytree("ana", "copy")
    ((old, new),) = change.items()
    project.measure()
    for path in project.results.glob("records/cases/*"):
        path.write_text(path.read_text().replace(old, new))
    shutil.copytree("results", "second copy")
    rows = report("ana", "results", "copy", "second copy")
    assert [(row["results"], row["rounds"]) for row in rows] == [("ana", "2"), ("results", "2")]
    assert rows[0]["hardware"] != rows[1]["hardware"]


def test_a_manifest_that_is_copied_in_does_not_take_over(project, other_project, monkeypatch):
    project.cases("a")
    project.measure()
    shutil.copytree("results", "before")
    with monkeypatch.context() as patch:
        patch.chdir(other_project.folder)
        other_project.cases("a", "b")
        other_project.measure()
    shutil.copytree(other_project.results / "records", "results/records", dirs_exist_ok=True)
    assert main(["compare", "before", "results", "--json", "out.json"]) == 0
    assert ["unchanged" in row["note"] for row in json.loads(Path("out.json").read_text())] == [True]
    state = project.plan().state
    assert state != read_made(Path(TABLE))["state"] and project.measure() == []
    shutil.copytree("results/records", "stripped/records")
    assert report("stripped") == project.rows()


def test_a_clone_leaves_behind_what_its_config_drops_and_pruning_makes_no_failure(project):
    project.cases("a")
    project.measure()
    shutil.rmtree("results/work")
    (manifest,) = project.results.glob("records/*.manifest")
    manifest.rename(manifest.with_name("cases.elsewhere.manifest"))
    project.cases("b")
    project.measure()
    assert report("results") == project.rows()
    assert main(["matmul", "--shapes", "8", "--implementations", "torch", "--repeats", "1"]) == 0
    shutil.rmtree("results/records/cases")
    assert main(["report", "results", "--out", "pruned"]) == 0 and not Path("pruned/cases.csv").exists()


def test_commands_keep_records_that_the_report_shows(project):
    project.cases("a")
    assert main(["compare", "bench.py", "bench.py", "--budget", "0.1", "--threshold", "1000"]) == 0
    assert main(["matmul", "--shapes", "8", "--implementations", "torch", "--repeats", "3"]) == 0
    (pair,) = read_record(next(Path("results/records/compare").glob("*.json"))).points[0].pairs
    assert len(pair.samples_ms[0]) == len(pair.samples_ms[1]) == len(pair.leaders) > 1
    assert main(["report", "results", "--out", "out"]) == 0
    project.results = Path("out")
    assert [(row["case"], row["a"], row["pairs"]) for row in project.rows("compare")] == [
        ("a", "bench.py", "1")
    ]
    assert [(row["case"], row["samples"]) for row in project.rows("matmul")] == [("torch_8x8x8", "3")]


@pytest.mark.parametrize(
    ("folder", "message"), [("nowhere", "no such folder"), (".", "not a results folder")]
)
def test_a_folder_without_records_is_named(capsys, folder, message):
    assert main(["report", folder, "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


@pytest.fixture
def old(project):
    with tarfile.open(bundle() / "tests/fixtures/format-1/project.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(project.folder)
    return project


def test_format_1_gives_the_tables_that_its_release_made(old):
    report("results")
    assert len(tables := contents("results", "*.csv")) == 10 and contents("out", "*.csv") == tables
    (exported,) = Path("out/torch_lattice").glob("*.json")
    assert {row["backend"]: row["status"] for row in json.loads(exported.read_text())["results"]} == {
        "builtin": "ok",
        "torch_lattice": "skipped",
    }


def test_every_field_of_a_format_1_record_opens(old):
    for path in old.results.glob("records/*/*"):
        stored, opened = json.loads(path.read_text()), asdict(read_record(path))
        for before, after in zip(stored.pop("points"), opened["points"], strict=True):
            assert before.items() <= after.items()
        assert stored.items() <= opened.items()


def test_format_1_without_its_work_folder_still_gives_each_measured_row(old):
    before = Folder(old.results)
    shutil.rmtree("results/work")
    for suite in before.suites:
        rows = {row.wanted.key: row.cells for row in Folder(old.results).table(suite).rows}
        for row in before.table(suite).rows:
            if row.rounds:
                known = {name: value for name, value in row.cells.items() if name in rows[row.wanted.key]}
                assert rows[row.wanted.key] == known
                assert row.cells.keys() - known.keys() <= {"val_loss", "weights", "threshold_pct"}
    assert report("results") == old.rows()


def test_a_new_run_keeps_format_1_whole(old):
    records, tables = contents("results", "records/*/*"), contents("results", "*.csv")
    old_rows, then = old.rows(), datetime.now(UTC).isoformat()
    old.config |= {"cases": {"files": "bench.py", "modes": "hot_op"}, "rounds": 1}
    assert "cases: bench.py: measuring again: steadybench 0.1.0 -> " in old.run(TABLE)
    assert records.items() < contents("results", "records/*/*").items()
    Path("c.json").write_text(json.dumps({"suites": [], "calibrate": False}))
    Path("config/config.yaml").unlink()
    unused = unused_files(load_config([Path("c.json")]), old.results)
    assert records.keys().isdisjoint(str(path.relative_to(old.results)) for path, _ in unused)
    shutil.rmtree("results/work")
    # An old row gives way to the new one only on the kind of CPU that it was measured on.
    old_rows = [row | {"steadybench": "0.1.0"} for row in old_rows]
    elsewhere = [row for row in old_rows if row["hardware"] != old.rows()[0]["hardware"]]
    assert filled(report("results")) == filled([*old.rows(), *elsewhere])
    assert Path("out/summary.csv").read_bytes() == tables["summary.csv"]
    with open("out/decode.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row.pop("steadybench") for row in rows if row["median_ms"]} == {"0.1.0"}
    assert all(before.items() <= row.items() for before, row in zip(old.rows("decode"), rows, strict=True))
    assert report("results", "--as-of", then) == old_rows


def test_compare_reads_format_1(old):
    shutil.copytree("results", "copy")
    assert main(["compare", "results", "copy", "--json", "out.json"]) == 0
    rows = json.loads(Path("out.json").read_text())
    assert {(row["suite"], row["verdict"]) for row in rows if row["ratio"]} == {
        (suite, "same") for suite in ("prefill", "decode", "batch", "sparse", "matmul", "cases")
    }
    assert {row["params"]["checkpoint"] for row in rows if row["suite"] == "decode"} == {
        "mha",
        "mla",
        "diffusion",
    }
