"""An engine with conversions, dtypes and settings of its own, through the real workflow."""

import os
import signal
import subprocess
import sys
import time

import pytest

ENGINE = """
import os, time
from dataclasses import replace
import numpy as np
from steadybench.plugin import Call, Conversion, Engine, Setting, Unsupported, boolean, engine_builder

def write(source, out, kind):
    with open("conversions", "a") as trail:
        print(kind, file=trail)
    (out / "weights").write_text(kind + ((source.converted / "weights").read_text() if source.converted else ""))
    if os.path.exists(f"hang-{kind}"):
        os.rename(f"hang-{kind}", "hanging")
        time.sleep(600)
    if kind == "q2":
        raise Unsupported("these rows are too short for q2")
    if kind == "q3":
        os.abort()

class Model:
    framework, max_context = None, None
    def __init__(self, source, dtype, contexts, device, fused):
        self.cells = {"format": (source.converted / "weights").read_text(), "fused": fused}
    def validate(self):
        return {}
    def decode(self, batch_size, context):
        return Call(lambda: np.ones(9), lambda logits: None, {"tokens": 1}, self.cells)

build = engine_builder(Model)
PACKED = Engine(
    "pack.ed", "packed:build", formats=("huggingface",), settings={"fused": Setting(True, boolean, "")},
    dtypes={"int8": "q8", "int4": "q4", "q4": "q4", "q3": "q3", "q2": "q2"},
    conversions=lambda source, dtype, device: [Conversion(k, "packed:write", {"kind": k}) for k in ("all", dtype)],
)
ABSENT = replace(PACKED, name="absent", missing=lambda *_: "it is away")
"""


@pytest.fixture
def packing(user):
    user.package("packed", ENGINE, engines={"pack.ed": "PACKED", "absent": "ABSENT"})
    user.llama("a")
    user.config |= {"suites": "decode", "engines": "pack_ed", "decode": {"contexts": 4}, "pacer": "none"}
    return user


def converted(user):
    """Since the last call."""
    path = user.folder / "conversions"
    kinds = sorted(path.read_text().split()) if path.exists() else []
    path.unlink(missing_ok=True)
    return kinds


def test_each_conversion_runs_once_and_a_failed_one_costs_only_its_rows(packing):
    user, store = packing, packing.folder / "results/work/converted"
    user.config |= {"engines": "pack.ed, absent", "dtypes": "int4, q4, q3, q2, float16, int8", "rounds": 2}
    user.run("results/decode.csv")
    assert converted(user) == ["all", "q2", "q3", "q4", "q8"]
    rows = {(row["engine"], row["dtype"]): row for row in user.rows("decode")}
    assert [rows["pack.ed", dtype]["format"] for dtype in ("int4", "q4", "int8")] == [
        "q4all",
        "q4all",
        "q8all",
    ]
    said = {key: f"{row['status']}: {row['note']}" for key, row in rows.items()}
    assert said["pack.ed", "q2"] == "skipped: these rows are too short for q2"
    assert "SIGABRT" in said["pack.ed", "q3"] and not said["pack.ed", "q3"].startswith(("ok", "skipped"))
    assert said["pack.ed", "float16"] == "skipped: the engine pack.ed has no float16"
    assert said["absent", "int8"] == "skipped: it is away: run `scripts/setup absent`"

    (user.folder / "runs/a").rename(user.folder / "runs/b")
    next(path for path in store.glob("*/weights") if path.read_text() == "q4all").write_text("damaged")
    user.config |= {"engines": "pack.ed", "dtypes": "int4, int8", "rounds": 1}
    user.config["engine_settings"] = {"pack.ed": {"fused": ["on", "off"]}}
    user.run("results/decode.csv")
    assert converted(user) == ["q4"]
    rows = [(row["settings"], row["fused"].lower(), row["format"]) for row in user.rows("decode")]
    assert rows[:2] == [("fused=on", "true", "q4all"), ("fused=off", "false", "q4all")]

    user.config["dtypes"] = "int8"
    assert "a to all" in user.python("-m", "steadybench", "prune", "--configfile", "settings.json", "--yes")
    assert [path.read_text() for path in store.glob("*/weights")] == ["q8all"]


def test_a_killed_conversion_leaves_nothing_that_counts(packing):
    user = packing
    user.config["dtypes"] = "int4"
    assert "convert" in user.run("-n", "results/decode.csv") and not converted(user)
    (user.folder / "hang-q4").touch()
    command = [
        sys.executable,
        "-m",
        "steadybench",
        "run",
        "results/decode.csv",
        "--configfile",
        "settings.json",
    ]
    environment = os.environ | {"PYTHONPATH": str(user.site)}
    with subprocess.Popen(command, cwd=user.folder, env=environment, process_group=0) as run:
        while not (user.folder / "hanging").exists():
            assert run.poll() is None
            time.sleep(0.05)
        os.killpg(run.pid, signal.SIGKILL)
    user.run("--unlock")
    user.run("results/decode.csv")
    assert converted(user) == ["all", "q4", "q4"]
    assert [(row["status"], row["format"]) for row in user.rows("decode")] == [("ok", "q4all")]
    assert not list(user.folder.glob("results/work/converted/*.part"))
