"""A sweep of `architectures`, from the config to its tables."""

import argparse
import json
import shutil
from pathlib import Path

import pytest

from steadybench import BenchmarkError
from steadybench.cli import bench
from steadybench.cli.main import main
from steadybench.files.bundle import bundle
from steadybench.models.ablation.columns import SIZES, is_taken
from steadybench.models.closing import closing_lines
from steadybench.models.summary import summary_table
from steadybench.pipeline.config import load_config, parse_config
from steadybench.pipeline.prune import unused_files
from steadybench.report.tables import read_table

BASE = {"n_heads": 4, "num_blocks": 1, "vocab_size": 64}
RUN = bundle() / "tests" / "fixtures" / "runs" / "v010_mha"


def configure(project, **settings):
    vary = {"attention": ["mha", "gqa"], "dim": [32, 34]}
    project.config |= {
        "architectures": {"base": BASE, "vary": vary, "match_params": ["attention"]},
        **{"suites": "decode", "decode": {"contexts": 8}, "rounds": 1, **settings},
    }
    return vary


def test_a_sweep_is_measured_tabled_and_extended(project):
    vary = configure(project, pacer="none")
    project.measure("decode")
    rows = project.rows("decode")
    assert list(rows[0])[2:5] == ["checkpoint", "attention", "dim"]
    assert [(row["attention"], row["dim"], row["type"], row["status"]) for row in rows] == [
        *[("mha", "32", "MHA", "ok"), ("mha", "34", "", "skipped")],
        *[("gqa", "32", "GQA", "ok"), ("gqa", "34", "", "skipped")],
    ]
    assert float(rows[2]["params_m"]) == pytest.approx(float(rows[0]["params_m"]), rel=0.01)

    table = read_table(project.results / "decode.csv")
    summary = summary_table(table[:0], table, table[:0])
    shared = ["checkpoint", "varied", "attention", "dim"]
    assert summary[shared].values.tolist() == table[shared].values.tolist()
    assert [name for name in {*table, *summary} - {*SIZES, "attention"} if not is_taken(name)] == []

    lines = list(closing_lines({"decode": rows}))
    assert lines[2].split()[:3] == ["attention", "dim", "M"]
    assert sorted(line.split()[:2] for line in lines[3:5]) == [["gqa", "32"], ["mha", "32"]]
    assert "attention=gqa dim=34: a width of 34 is not a multiple" in " ".join(lines)

    shutil.copytree(project.results / "records", "copy/records")
    assert main(["report", "copy", "--out", "again"]) == 0
    assert read_table(Path("again/summary.csv"))[shared].equals(summary[shared])

    vary["attention"].insert(0, "mla")
    assert {job.subject.name.partition(" (")[0] for job in project.plan("decode").jobs} == {
        "attention=mla dim=32"
    }
    vary["attention"] = ["mha"]
    unused = {
        what.partition(" (")[0] for _, what in unused_files(parse_config(project.config), project.results)
    }
    assert unused - {"its log"} == {"attention=gqa dim=32"}


def test_the_first_architecture_paces_whatever_is_added(project):
    def pacers(suite="decode"):
        return {row.pacer[1] for row in project.plan(suite).manifest.wanted[suite]}

    vary = configure(project)
    assert pacers() == {"attention=mha dim=32"}
    vary["dim"].insert(0, 16)
    assert pacers() == {"attention=mha dim=32"}
    project.config["baseline"] = "attention=gqa dim=16"
    assert pacers() == {"attention=gqa dim=16"}
    against = project.plan("head_to_head").manifest.wanted["head_to_head"][0].cells
    assert (against["varied"], against["attention"], against["dim"]) == ("attention,dim", "mha", 16)


def test_bench_varies_its_own_base_and_never_the_projects(project):
    def config(*arguments):
        bench.add_arguments(parser := argparse.ArgumentParser())
        settings = bench.settings_of(parser.parse_args([str(RUN), *arguments]))
        return load_config(overrides=json.loads(json.dumps(settings)))

    configure(project, baseline="attention=mha dim=32", checkpoints="elsewhere")
    Path("config").mkdir()
    Path("config/config.yaml").write_text(json.dumps(project.config))
    assert config()["architectures"] == parse_config({})["architectures"]
    varied = config("--vary", "attention=mha,gqa", "num_blocks=1", "2", "--dtypes", "int8")
    assert [len(axis) for axis in varied["architectures"]["vary"]] == [2, 2]
    assert (varied["checkpoints"], varied["baseline"], varied["suites"]) == (
        None,
        None,
        ["prefill", "decode"],
    )
    with pytest.raises(BenchmarkError, match=r"^--vary: `n_head` changes nothing"):
        config("--vary", "n_head=1,2")
