import re
from pathlib import Path

import pytest

from steadybench import BenchmarkError
from steadybench.cli.main import main
from steadybench.cli.run import split_config_files
from steadybench.files.bundle import bundle
from steadybench.files.settings import Setting
from steadybench.measure.suite import Point, Subject
from steadybench.pipeline.config import SCHEMA, load_config, parse_config
from steadybench.pipeline.placement import job_resources, load_device
from steadybench.pipeline.registry import enabled_suites


def test_loose_spellings_give_the_clean_config():
    loose = {
        "Suites": "Decode",
        "ROUNDS": "2",
        "timeout-s": "1e2",
        "decode": {"Contexts": "64; 128, 64"},
        "devices": "CPU",
    }
    clean = {"suites": ["decode"], "rounds": 2, "timeout_s": 100, "decode": {"contexts": [64, 128]}}
    assert parse_config(loose) == parse_config(clean)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"round": 3}, "unknown key `round`. Did you mean `rounds`?"),
        ({"decode": {"context": 1}}, "Did you mean `decode.contexts`?"),
        ({"decode": [64]}, "must be a section with the keys contexts"),
        ({"decode": {"contexts": [0]}}, "`decode.contexts`: expected a whole number"),
        ({"decode": {"contexts": list(range(1, 9999))}}, "the limit is 5,000"),
        ({"rounds": True}, "expected a whole number"),
        ({"rounds": 2.5}, "expected a whole number"),
        ({"timeout_s": "1,5"}, "with a decimal point"),
        ({"suites": ["decod"]}, "the nearest is `decode`"),
        ({"devices": ["npu"]}, "unknown device 'npu'"),
        ({"devices": [{"thread": 2}]}, "Did you mean `devices.threads`?"),
        ({"devices": [{"name": "a"}, {"name": "a", "threads": 1}]}, "two devices are named 'a'"),
        ({"devices": [{"name": "a100", "resources": {"gpu": 1}}]}, "must state its `kind`"),
    ],
)
def test_a_mistake_is_named_with_its_fix(given, message):
    with pytest.raises(BenchmarkError, match=re.escape(message)):
        parse_config(given)


def test_layers_override_key_by_key_and_errors_name_their_file(project):
    Path("config").mkdir()
    Path("config/config.yaml").write_text("rounds: 5\nbatch: {context: 32, sizes: [2]}")
    Path("more.yaml").write_text("Batch: {sizes: 8}\nstrict: yes")
    config = load_config([Path("more.yaml")], {"rounds": "7"})
    assert (config["rounds"], config["batch"], config["strict"]) == (7, {"sizes": [8], "context": 32}, True)
    Path("more.yaml").write_text("rounds: many")
    with pytest.raises(BenchmarkError, match=r"^more\.yaml: `rounds`"):
        load_config([Path("more.yaml")])


def test_init_writes_the_defaults_and_never_overwrites(project, capsys):
    assert main(["init"]) == 0
    assert load_config() == parse_config({"engines": "auto", "devices": "auto"}) != parse_config({})
    assert main(["init"]) == 2
    assert "already exists" in capsys.readouterr().err


def test_every_key_is_documented():
    docs = "".join(path.read_text() for path in (bundle() / "docs" / "reference").glob("*.md"))
    keys = [
        key for name, entry in SCHEMA.items() for key in ([name] if isinstance(entry, Setting) else entry)
    ]
    assert [key for key in keys if not re.search(rf"[`.]{key}[`:]|\b{key}:", docs)] == []


def test_suites_join_when_given_input():
    assert enabled_suites(parse_config({})) == [
        "prefill",
        "decode",
        "batch",
        "sparse",
        "matmul",
        "calibration",
    ]
    joined = {"suites": "decode", "cases": {"files": "a.py"}, "baseline": "a", "calibrate": False}
    assert enabled_suites(parse_config(joined)) == ["decode", "head_to_head", "cases"]


def test_a_target_after_a_config_file_is_not_taken_for_one():
    files, rest = split_config_files(["-n", "--configfile", "a.yaml", "b.yml", "all", "--configfile=c"])
    assert ([Path(file).name for file in files], rest) == (["a.yaml", "b.yml", "c"], ["-n", "all"])


def test_a_device_becomes_a_schedulers_request():
    resources = {"partition": "gpu", "account": "lab", "exclusive": True}
    (device,) = parse_config({"devices": {"name": "cuda:1", "threads": 6, "resources": resources}})["devices"]
    subject = Subject("s", "s", "", (Point("p"),) * 3, memory_mb=9000, seconds_per_point=10)
    assert job_resources(subject, device, timeout_s=60) == {
        **{"cpus_per_task": 6, "mem_mb": 9000, "runtime": 5, "gpu": 2},
        **{"slurm_partition": "gpu", "slurm_account": "lab", "slurm_extra": "--exclusive"},
    }
    assert load_device([device]).resources == {"slurm_account": "lab"}
