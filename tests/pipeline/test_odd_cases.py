"""An odd name, count, detail or entry costs no other result, and the record can always be read."""

import random
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from steadybench import BenchmarkResult
from steadybench.cases.suite import file_subject
from steadybench.cli.main import main
from steadybench.plugin import PlanContext
from steadybench.records.record import Record, StoredPoint
from steadybench.records.sound import RESERVED
from steadybench.records.store import read_record, write_record
from steadybench.report.rows import STANDARD_COLUMNS

HEAD = """
import itertools
import numpy as np
from steadybench import BenchmarkCase, Sampling

def case(name, params=({},), **given):
    reports = {field: lambda *_, value=value: value for field, value in given.items()}
    quick = {"modes": ["hot_op"], "sampling": Sampling(warmup=0, repeats=2)}
    return BenchmarkCase(name, None, params, dict, dict, len, **quick, **reports)
"""
ODD_CASES = r"""
loop = {}
loop["again"] = loop
CASES = [
    case("plain", metrics={"flops": 8, "error": 1e-17, "layout": "rows", "fused": True}, details={"loss": -1.5}),
    case(64, params=[{"\ud800": "a\0b", "n": 10**5000}]),
    case("counts", metrics={"flops": np.array([5]), "bytes": 8, "items": -1, "rows": "12"}),
    case("clash", details={"status": 1, "median_ms": 1, "rank_ms": "x", "compile_ms": "soon", "kept": 2}),
    case("flagged", details={"harness_flags": 3}),
    case("shapes", metrics=5, details=[1], statistics="fast"),
    case("vast", details={"loop": loop, "blob": "x" * 10**6, "note": ["y" * 10**6]}),
    print,
    case("no params", params=3),
]
"""


def test_odd_cases_keep_their_times_and_bad_entries_cost_their_own_rows(project):
    Path("bench.py").write_text(HEAD + ODD_CASES)
    project.config |= {"cases": {"files": ["bench.py"]}, "rounds": 1}
    project.measure()
    rows = {row["case"]: row for row in project.rows()}
    assert [name for name, row in rows.items() if not row["median_ms"]] == ["CASES[7]", "no params"]
    assert "function_case" in rows["CASES[7]"]["note"] and "`params` must be" in rows["no params"]["note"]
    plain = [rows["plain"][name] for name in ("flops", "error", "layout", "fused", "loss")]
    assert plain == ["8", "1e-17", "rows", "True", "-1.5"] and "dropped" not in rows["plain"]["note"]
    assert rows["64"]["params"] == r"\ud800=a\x00b n=<int>"
    assert (rows["counts"]["flops"], rows["counts"]["bytes"], rows["clash"]["kept"]) == ("", "8", "2")
    named = {
        "counts": ("`flops`", "`items`", "`rows`"),
        "clash": ("`status`", "`median_ms`", "`compile_ms`"),
        "flagged": ("`harness_flags`",),
        "shapes": ("count of work", "`details`", "`statistics`"),
        "vast": ("`loop`", "`blob`", "yyy"),
    }
    assert [word for name in named for word in named[name] if word not in rows[name]["note"]] == []
    assert sum(path.stat().st_size for path in project.results.glob("records/cases/*")) < 50_000
    assert main(["report", str(project.results), "--out", "report"]) == 0


@pytest.mark.parametrize(
    "cases",
    [
        "map(case, itertools.count())",
        "[case('a', ({'n': n} for n in itertools.count()))]",
        "(case(n, [{}] * 9000) for n in itertools.count())",
    ],
)
def test_endless_points_are_refused(tmp_path, cases):
    (tmp_path / "bench.py").write_text(f"{HEAD}\nCASES = {cases}")
    (point,) = file_subject(tmp_path / "bench.py", PlanContext({}, tmp_path)).points
    assert point.outcome[0] == "error" and "over 10,000 points" in point.outcome[1]


def test_any_result_is_stored_so_that_it_reads_back(tmp_path):
    loop = []
    loop += [loop, loop]
    values = [0, 2, 0.5, -1, np.nan, np.inf, 1e308, 10**400, True, None, "", "7", "\ud800\0", "x" * 10**5]
    values += [np.ones(2), np.float32(3), Fraction(1, 3), 1j, b"\xff", loop, {"a": [1]}, object()]
    names, dice = ["flops", "bytes", "own", "status", "compile_ms", "", 3, "\udfff"], random.Random(0)

    def mapping():
        return {name: dice.choice(values) for name in dice.sample(names, 3)}

    def result():
        odd = {name: dice.choice(values) for name in ("case", "group", "warmup", "calls_per_sample")}
        odd |= {name: mapping() for name in ("workload", "details", "readings")}
        odd |= {"notes": dice.choice([5, None, "\ud800" * 10**4]), "samples_ms": [dice.choice(values[:7])]}
        return BenchmarkResult(mode="hot_op", device="cpu", params={}, rated=names[:3], **odd)

    stored = [result().stored() for _ in range(200)]
    for each in stored:
        assert repr(BenchmarkResult(**each).stored()) == repr(each)
    points = [StoredPoint("key", "", BenchmarkResult(**each), {"case": "", "device": ""}) for each in stored]
    write_record(tmp_path / "record.json", Record("cases", "a", {"name": "cpu"}, 1, points=points))
    assert len(read_record(tmp_path / "record.json").points) == 200
    assert (tmp_path / "record.json").stat().st_size < 200 * 6000


def test_no_case_can_fill_a_standard_column():
    assert set(STANDARD_COLUMNS) <= RESERVED
