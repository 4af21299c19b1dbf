"""Variants from the planner to best.csv: on a made-up machine whose times are known, and once for real."""

import math
import random
from collections import Counter
from dataclasses import asdict

import pytest
from made_crew import MadeCrew

from steadybench.measure.case import DOUBTS
from steadybench.measure.remote import WorkerFailure
from steadybench.pipeline.derive import derive
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.merge import read_made
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
from steadybench.report.best import closing
from steadybench.runner import loop, paced
from steadybench.runner.crew import Unmeasured
from steadybench.runner.pairs import Reading

BENCH = """
from steadybench import function_case

def tiled(x, tile):
    return sum(x) + (tile == 3)

CASES = [
    function_case(tiled, inputs=lambda n: range(n), params={"n": [10, 100], "tile": [1, 2, 4]}, %s),
    function_case(max, [1, 2]),
]
"""


class Machine:
    """Stands in for the workers. The best tile is a tenth of n, 3 is wrong, and the speed drifts by tens of percent."""

    def __init__(self):
        self.random, self.reference_ms, self.doubted = random.Random(0), 3.0, None
        self.cost = lambda n, tile: 1 + abs(math.log(10 * tile / n))
        self.alone, self.pairs = Counter(), Counter()

    def time(self, point, drift):
        if (tile := point.params.get("tile")) == 3:
            return None
        cost = self.cost(point.params["n"], tile) if tile else self.reference_ms
        return cost * drift * math.exp(self.random.gauss(0, 0.003))

    def drift(self):
        return math.exp(self.random.gauss(0, 0.2))

    def crew(machine, subjects, bench, start):
        class Crew(MadeCrew):
            def alone(self, side, function, point=None, **arguments):
                return point and machine.result(next(p for p in subjects[0].points if vars(p) == point))

        return Crew(subjects)

    def result(self, point):
        self.alone[name(point)] += 1
        if (time := self.time(point, self.drift())) is None:
            raise Unmeasured([WorkerFailure("wrong", "it differs")])
        where = (point.case, "", point.mode, "cpu", dict(point.params))
        details = {DOUBTS: "less_work"} if point.params.get("tile", 0) == self.doubted else {}
        return asdict(
            BenchmarkResult(*where, repeats=5, samples_ms=[time] * 5, checked=True, details=details)
        )

    def take_pair(self, runner, crew, points, *settings):
        drift = self.drift()
        a, b = (self.time(point, drift) for point in points)
        self.pairs[*map(name, points)] += 1
        return Reading(Pair("turns", [[a] * 2, [b] * 2], [0, 1], math.log(b / a)), True)


def name(point):
    return point.params.get("n"), point.params.get("tile", "reference")


@pytest.fixture
def machine(project, monkeypatch):
    made = Machine()
    monkeypatch.setattr(loop, "Crew", made.crew)
    monkeypatch.setattr(paced, "take_pair", made.take_pair)
    write(project, "reference=sum")
    return made


def write(project, keywords):
    (project.folder / "bench.py").write_text(BENCH % keywords)
    project.config |= {"cases": {"files": ["bench.py"]}, "rounds": 3}


def measure(project, machine=None, **values):
    """The rows of best.csv, by shape."""
    project.config["cases"]["params"] = {"tiled": values}
    for counts in (machine.alone, machine.pairs) if machine else ():
        counts.clear()
    project.measure()
    derive(project.results / "best.csv", ["cases"], {})
    return {row["shape"]: row for row in project.rows("best")}


def test_the_best_setting_and_its_speed_up_are_free_of_drift(project, machine):
    best = measure(project, machine)
    for shape, tile, speedup in (("n=10", 1, 3.0), ("n=100", 4, 3 / (1 + math.log(2.5)))):
        row = best[shape]
        assert (row["best"], row["param_tile"], row["tied_with"]) == (f"tiled tile={tile}", str(tile), "")
        assert float(row["speedup"]) == pytest.approx(speedup, rel=0.01)
        assert float(row["speedup_low"]) < speedup < float(row["speedup_high"])
    unrelated, *rows = project.rows()
    assert (unrelated["case"], unrelated["relative"], unrelated["standing"]) == ("max", "", "")
    assert {(row["relative_to"], row["flags"], row["rounds"]) for row in rows} == {
        ("sum (reference)", "", "3")
    }
    assert [row["standing"] for row in rows[:4]] == ["reference", "best", "slower", "slower"]
    assert set(machine.pairs.values()) == {6} and {pacer[1] for pacer, _ in machine.pairs} == {"reference"}
    from_records = Folder(project.results, "9999").table("cases").rows
    assert Counter(row.cells.get("standing", "") for row in from_records) == Counter(
        row["standing"] for row in project.rows()
    )
    assert "speed-up over sum (reference)" in list(closing(list(best.values())))[1]


@pytest.mark.parametrize(("keywords", "pacer"), [("reference=sum", "reference"), ("", 1)])
def test_a_new_value_measures_only_itself(project, machine, keywords, pacer):
    write(project, keywords)
    measure(project)
    best = measure(project, machine, tile=[10, 1, 2, 4])
    assert machine.alone == {(10, 10): 3, (100, 10): 3}
    assert machine.pairs == {((n, pacer), (n, 10)): 6 for n in (10, 100)}
    assert best["n=100"]["best"] == "tiled tile=10"
    measure(project, machine, tile=[10, 1, 2, 4], n=[10, 100, 50])
    assert {n for n, _ in machine.alone} == {own[0] for _, own in machine.pairs} == {50}
    best = measure(project, machine, tile=[4, 2], n=[100])
    assert not machine.alone and best["n=100"]["best"] == "tiled tile=4"
    assert all(row["relative_low"] for row in project.rows()[1:])


def test_results_of_separate_runs_are_joined_once(project, machine):
    write(project, "")
    measure(project, tile=[1, 2], n=10)
    measure(project, tile=[4, 8], n=10)
    measure(project, machine, tile=[1, 2, 4, 8], n=10)
    assert set(machine.pairs) == {((10, 1), (10, 4))}
    assert float(project.rows()[-1]["relative"]) == pytest.approx(1 + math.log(8), rel=0.015)
    assert not project.plan().jobs


def test_a_wrong_or_doubtful_variant_is_never_best_or_the_pacer(project, machine):
    write(project, "")
    machine.doubted = 4
    best = measure(project, machine, tile=[3, 2, 4], n=30)["n=30"]
    assert (best["best"], best["speedup_over"]) == ("tiled tile=2", "tiled tile=2")
    assert best["note"] == "wrong: tiled tile=3; doubtful: tiled tile=4"
    assert set(machine.pairs) == {((30, 2), (30, 4))}
    assert read_made(project.results / "cases.csv")["failures"][0][:3] == ["tiled tile=3", "cpu", "wrong"]
    assert measure(project, machine, tile=[3, 2], n=5)["n=5"]["best"] == "tiled tile=2"
    assert "unpaced" not in project.rows()[-1]["flags"] and set(machine.alone) == {(5, 3), (5, 2)}
    assert measure(project, tile=3, n=5)["n=5"]["best"] == ""


def test_a_tie_is_said_as_one(project, machine):
    machine.cost = lambda n, tile: {1: 1.0, 2: 1.01, 4: 1.06}[tile]
    best = measure(project, n=10)["n=10"]
    assert (best["best"], best["tied_with"], best["runner_up"]) == tuple(f"tiled tile={t}" for t in (1, 2, 4))
    assert [row["standing"] for row in project.rows()[2:]] == ["tied", "tied", "slower"]
    assert "tied with tiled tile=2" in "".join(closing([best]))


def test_a_very_slow_reference_takes_turns_with_one_variant_only(project, machine):
    machine.reference_ms = 6000.0
    best = measure(project, machine, n=10)["n=10"]
    assert {(pacer[1], own[1]): count for (pacer, own), count in machine.pairs.items()} == {
        (1, "reference"): 3,
        (1, 2): 6,
        (1, 4): 6,
    }
    assert float(best["speedup"]) == pytest.approx(6000, rel=0.01) and best["speedup_low"]
    measure(project, machine, n=10, tile=[1, 2, 4, 8])
    assert set(machine.pairs) == {((10, 1), (10, 8))}


def test_real_workers_check_pace_and_rank_a_value_from_the_config(project):
    write(project, "reference=sum")
    project.config |= {"rounds": 1, "pacing_budget_s": 0.01}
    best = measure(project, n=2000, tile=[3, 5])["n=2000"]
    assert (best["best"], best["note"]) == ("tiled tile=5", "wrong: tiled tile=3")
    assert [(row["status"], row["relative_to"]) for row in project.rows()] == [
        ("ok", ""),
        ("ok", "sum (reference)"),
        ("wrong", ""),
        ("ok", "sum (reference)"),
    ]
