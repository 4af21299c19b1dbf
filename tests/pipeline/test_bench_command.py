"""`steadybench bench`."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from steadybench.cli import bench
from steadybench.cli.main import main
from steadybench.files.bundle import bundle
from steadybench.files.text import read_settings

RUN = bundle() / "tests" / "fixtures" / "runs" / "v010_mha"
QUICK = ("--engines", "xla", "--suites", "decode", "--rounds", "1")


def run_bench(*arguments, code=0):
    command = [sys.executable, "-m", "steadybench", "bench", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done


def settings(*arguments):
    bench.add_arguments(parser := argparse.ArgumentParser())
    return bench.settings_of(parser.parse_args(list(map(str, arguments))))


def write_config(**config):
    Path("config").mkdir(exist_ok=True)
    Path("config/config.yaml").write_text(json.dumps(config))


def test_it_shares_a_projects_records_and_leaves_its_tables(project):
    def files(*patterns):
        return {path: path.read_bytes() for pattern in patterns for path in project.results.glob(pattern)}

    own = ("*.csv", "records/*.manifest", "work/made/*")
    project.config |= {"checkpoints": str(RUN), "suites": "decode", "rounds": 1, "decode": {"contexts": 8}}
    project.run("results/decode.csv")
    tables, records = files(*own), files("records/*/*")
    assert "decode @8 " in run_bench(RUN, "--contexts", "8", *QUICK).stdout
    assert files("records/*/*") == records
    table = run_bench(RUN, "--contexts", "8,16", "9999", *QUICK).stdout
    assert all(f"decode @{context} " in table for context in ("8", "16", "9,999"))
    assert "skipped" in table and "jobs in" not in table
    assert files(*own) == tables
    assert "Nothing to be done" in project.run("results/decode.csv")
    records = files("records/*/*")
    project.config["decode"] = {"contexts": [8, 16]}
    project.run("results/decode.csv")
    assert files("records/*/*") == records
    assert f" {1e3 / float(project.rows('decode')[1]['steady_ms']):,.0f} " in table


def test_it_fails_if_nothing_was_measured():
    shutil.copytree(RUN, "cut", copy_function=shutil.copyfile)
    Path("cut/best_model_weights.msgpack").write_bytes(b"\x81")
    done = run_bench("cut", *QUICK, code=1)
    assert done.stdout == ""
    assert "error: cut on cpu" in done.stderr and "Nothing was measured" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "steadybench: nowhere matches nothing"),
        ([","], "no checkpoint is named"),
        ([RUN, "--contexts", "4k"], "--contexts: expected a whole number"),
        ([RUN, "--dtypes", "bfloat"], "--dtypes: 'bfloat' is not one of"),
        ([RUN, "--suites", "sparse"], "--suites: 'sparse' is not one of prefill, decode, batch"),
        ([RUN, "--rounds", "0"], "--rounds: expected a whole number"),
        ([RUN, "--set", "llama.cpp.cache_type="], "is not ENGINE.KEY=VALUES"),
        ([RUN, "--set", "llama.cpp.cache_type=q8_0"], "Add `--engines llama.cpp`"),
        ([RUN, "--set", "llama.cpp.cache=q8_0"], "no setting 'cache'; it has flash_attention, cache_type"),
        ([RUN, "--set", "ubatch.size=8"], "`ubatch` belongs under its engine, as in {llama.cpp:"),
        (["bare"], "add --random-weights"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(arguments, message, capsys):
    Path("bare").mkdir()
    shutil.copyfile(RUN / "config.yaml", "bare/config.yaml")
    assert main(["bench", *map(str, arguments), "--engines", "xla"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("results").exists()


def test_the_projects_config_fills_in_but_cannot_name_what_is_absent():
    shutil.copytree(RUN, "a,b")
    write_config(engines="xla", baseline="other", devices=[{"name": "one", "threads": 1}, "cpu"])
    found = settings("a,b", f"{RUN},{RUN.with_name('v010_mla')}", "--device", "one")
    assert len(found["checkpoints"]) == 3
    assert (found["suites"], found["baseline"], "engines" in found) == (["prefill", "decode"], None, False)
    assert [(device["name"], device["threads"]) for device in found["devices"]] == [("one", 1)]


def test_a_table_of_many_variants_gets_less_pacing_unless_more_is_asked_for():
    many = (RUN, "--engines", "xla", "native", "--dtypes", "float32", "int8", "int4")
    assert [settings(*many)[key] for key in ("rounds", "pacing_budget_s")] == [2, 4]
    assert settings(*many, "--rounds", "5")["rounds"] == "5"
    assert "pacing_budget_s" not in settings(*many, "--precision", "5") | settings(RUN, "--dtypes", "int8")


def test_quality_joins_where_it_matters_at_a_length_that_the_model_holds():
    shutil.copytree(RUN, "short", copy_function=shutil.copyfile)
    Path("short/config.yaml").write_text(json.dumps(read_settings(RUN / "config.yaml") | {"max_context": 99}))
    assert "quality" not in settings(RUN)["suites"]
    swept = ("--engines", "llama.cpp", "--set", "llama_cpp.cache_type=f16", "q8_0", "llama.cpp.ubatch=[8,16]")
    for options in (("--dtypes", "int8"), ("--reference", RUN), swept):
        found = settings(RUN, "short", *options)
        assert "quality" in found["suites"]
        assert found["decode"]["contexts"] == found["prefill"]["lengths"] == [99]
    assert found["engine_settings"] == {"llama.cpp": {"cache_type": ["f16", "q8_0"], "ubatch": [8, 16]}}
    write_config(quality={"text": __file__})
    assert "quality" in settings(RUN)["suites"] and settings(RUN, "--suites", "decode")["suites"] == [
        "decode"
    ]
