"""A user's own model in the config, the plan and the tables."""

import argparse
import csv
import json
from pathlib import Path

import pytest
from made_runs import copy_run
from own_adapters import LOAD, NUMPY, STEP, edited

from steadybench import BenchmarkError
from steadybench.cli import bench
from steadybench.measure.devices import Device
from steadybench.models.discovery import discover
from steadybench.models.own.inputs import code_of
from steadybench.models.suite import DECODE
from steadybench.pipeline.config import load_config, parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.plugin import PlanContext
from steadybench.runner.supervisor import supervise

MINE = {"path": "runs/mine", "adapter": "my_model.py"}
QUICK = {"calibrate": False, "rounds": 1, "decode": {"contexts": [8]}, "pacing_budget_s": 0.001}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def project(own_folder):
    write({"my_model.py": NUMPY, "runs/mine/ckpt.pt": "1"})


def planned(suite="decode", **config):
    return Planner(parse_config({"checkpoints": [MINE], **QUICK, **config}), Path("results")).plan(suite)


def measured(suite="decode", **config):
    plan = planned(suite, **config)
    for job in sorted(plan.jobs, key=lambda job: (job.subject.suite != "load", job.round)):
        supervise(job, Path("results"))
    merge(plan.manifest, Path("results"))
    with open(f"results/{suite}.csv", newline="") as file:
        return {row["checkpoint"]: row for row in csv.DictReader(file)}


def names(*entries):
    return [found.name for found in discover(entries)]


def test_a_path_is_a_folder_a_file_or_a_glob_and_a_search_gives_way_to_it():
    write({"runs/other/ckpt.pt": "2", "fast/my_model.py": NUMPY})
    copy_run("v010_mha", "runs/plain")
    assert names("runs", MINE) == ["mine", "other", "plain"] and discover(["runs", MINE])[0].source
    assert names(MINE | {"path": "runs/*"}, MINE) == ["mine", "other", "plain"]
    assert names(MINE | {"path": "runs/*/ckpt.pt"}, "runs") == ["mine/ckpt.pt", "other/ckpt.pt", "plain"]
    assert names("runs/plain", MINE | {"path": "runs/plain"}) == ["plain", "plain (my_model.py)"]
    assert len(set(names(MINE, MINE | {"adapter": "fast/my_model.py"}))) == 2


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"adapter": "my_model.py"}, "no `path`"),
        ({"path": "runs/mine", "adaptor": "my_model.py"}, "Did you mean `checkpoints.adapter`"),
        (MINE | {"path": "nowhere"}, "nowhere matches nothing"),
        (MINE | {"adapter": "inside.py"}, "inside.py does not exist"),
        (MINE | {"adapter": "runs"}, "LoRA"),
    ],
)
def test_a_bad_entry_stops_the_run(entry, said):
    write({"runs/mine/inside.py": NUMPY})
    with pytest.raises(BenchmarkError, match=said):
        planned(checkpoints=[entry])


def test_planning_runs_no_code_and_gives_one_subject_for_each_dtype():
    write({"my_model.py": "import torch, helper\nopen('ran', 'w')", "helper.py": "open('ran', 'w')"})
    plan = planned(engines=["xla", "transformers"], dtypes=["float32", "int8"])
    timed = [job.subject for job in plan.jobs if job.subject.timed]
    assert [each.name for each in timed] == ["mine (own, float32)", "mine (own, int8)"]
    assert timed[0].libraries == ("torch",) and not Path("ran").exists()


def test_imports_are_found_without_running_them():
    modules = {"pack/__init__.py": "", "pack/a.py": "from . import b\nfrom .c import x", "pack/b.py": "("}
    unused = {"train.py": "", "pack/d.py": ""}
    write(modules | unused | {"pack/c.py": "import my_model"})
    write({"my_model.py": "from pack.a import f\nif __name__ == '__main__':\n    import train"})
    found = {path.relative_to(Path.cwd()).as_posix() for path in code_of(Path("my_model.py").absolute())[0]}
    assert found == {"my_model.py", "pack/c.py", *modules}


def test_rows_are_paced_and_only_what_changed_is_measured_again():
    late = edited(NUMPY, {LOAD: f"import late; {LOAD}"})
    reading = edited(NUMPY, {LOAD: f"(path / 'ckpt.pt').read_bytes(); {LOAD}"})
    write({"my_model.py": f"import helper\n{reading}", "helper.py": "", "second.py": late, "late.py": ""})
    write({"runs/second/notes.md": "", "growing.py": edited(NUMPY, {STEP: f"cache.append(0); {STEP}"})})
    entries = [
        MINE,
        {"path": "runs/second", "adapter": "second.py"},
        {"path": "late.py", "adapter": "growing.py"},
    ]
    config = {"checkpoints": entries, "pacer": "mine"}
    rows = measured(**config)
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "wrong"]
    assert (rows["second"]["relative_to"], rows["second"]["engine"]) == ("mine", "own")
    assert float(rows["second"]["relative"]) > 0 and float(rows["second"]["kv_cache_mb"]) == 8 * 128 / 1e6
    assert "grows" in rows["late.py"]["note"] and not rows["late.py"]["median_ms"]

    def again_after(name):
        before = Path(name).read_text() if Path(name).exists() else None
        write({name: f"{before or ''}\n# edited"})
        jobs = planned(**config | {"checkpoints": entries[:2]}).jobs
        Path(name).unlink() if before is None else write({name: before})
        return {job.subject.columns["checkpoint"] for job in jobs if job.subject.timed}

    for name in ("my_model.py", "helper.py", "runs/mine/ckpt.pt", "runs/mine/more/new.json"):
        assert again_after(name) == {"mine"}, name
    assert again_after("late.py") == {"second"}
    for name in ("unrelated.py", "runs/mine/.hidden", "runs/notes.txt"):
        assert not again_after(name), name


def test_an_ordinary_checkpoint_is_the_pacer_where_there_is_one():
    copy_run("v010_mha", "runs/plain")
    jobs = planned(checkpoints=[MINE, "runs/plain"]).jobs
    own = next(job.subject for job in jobs if job.subject.timed and job.subject.home)
    assert own.pacing.partners[0].name.startswith("plain")


def test_quality_needs_only_a_tokenizer():
    assert "no tokenizer" in measured("quality")["mine"]["note"]
    model = {"type": "BPE", "vocab": {letter: n for n, letter in enumerate("abc ")}, "merges": []}
    write(
        {
            "runs/mine/tokenizer.json": json.dumps({"version": "1.0", "model": model}),
            "text.txt": "abc cab " * 20,
        }
    )
    row = measured("quality", quality={"text": "text.txt"})["mine"]
    assert row["status"] == "ok" and float(row["perplexity"]) > 1 and not row["kl"]


def test_commands_take_an_adapter_from_a_flag_or_from_the_config():
    def entries(*words):
        bench.add_arguments(parser := argparse.ArgumentParser())
        return bench.settings_of(parser.parse_args(words))["checkpoints"]

    assert entries("runs/mine") == ["runs/mine"]
    assert entries("runs/mine", "--adapter", "my_model.py") == [MINE]
    assignment = "checkpoints=[{path: runs/mine, adapter: my_model.py}]"
    assert load_config(assignments=[assignment])["checkpoints"] == [MINE]
    write({"config/config.yaml": "checkpoints:\n  - path: runs/m*\n    adapter: my_model.py"})
    assert entries("runs/mine") == [MINE]
    side = DECODE.target.configure(load_config(), "runs/mine")
    (subject,) = DECODE.subjects(PlanContext(side, Path("work")), Device())
    assert subject.columns["engine"] == "own"
