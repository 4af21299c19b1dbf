"""Paced rounds from the planner to the table, on a made-up machine whose speed drifts and whose times are known."""

import math
import random
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from made_crew import MadeCrew

from steadybench import BenchmarkError
from steadybench.measure.remote import WorkerFailure
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.gather import Folder
from steadybench.pipeline.prune import unused_files
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
from steadybench.runner import loop, paced
from steadybench.runner.crew import Unmeasured
from steadybench.runner.pairs import Reading
from steadybench.stats.pacing import Draw, estimate

ENGINE_COST = {"xla": 1.0, "native": 0.5}


def true_ms(dim, context, batch_size=1, engine="xla"):
    return (dim + context / 8) * batch_size**0.5 * ENGINE_COST[engine]


class Machine:
    """Stands in for the workers. Between any two readings its speed moves by tens of percent."""

    def __init__(self):
        self.random, self.noise, self.now = random.Random(0), 0.004, 0.0
        self.pairs = Counter()  # by (pacer's dim, subject's dim, context)
        self.fails = lambda subjects, side, point: None
        self.awaited = lambda: 0.0

    def time(self, subject, point, drift):
        cost = true_ms(subject.identity["config"]["dim"], engine=subject.identity["engine"], **point.params)
        return cost * drift * math.exp(self.random.gauss(0, self.noise))

    def crew(machine, subjects, bench, start):
        class Crew(MadeCrew):
            def alone(self, side, function, point=None, **arguments):
                if not point:
                    return getattr(self, "round", None)
                wanted = next(each for each in subjects[0].points if vars(each) == point)
                machine.require(subjects, [wanted])
                times = [machine.time(subjects[0], wanted, machine.drift())] if subjects[0].timed else []
                return machine.result(wanted, times * 5)

        return Crew(subjects)

    def drift(self):
        self.now += 1
        return math.exp(self.random.gauss(0, 0.2))

    def require(self, subjects, points):
        failures = [self.fails(subjects, side, point) for side, point in enumerate(points)]
        if any(failures):
            raise Unmeasured([failure and WorkerFailure(*failure) for failure in failures])

    def result(self, point, samples):
        where = (point.case, "", point.mode, "cpu", dict(point.params))
        readings = {"cores_awaited": self.awaited()}
        return asdict(BenchmarkResult(*where, repeats=len(samples), samples_ms=samples, readings=readings))

    def take_pair(self, runner, crew, points, *settings):
        self.require(crew.subjects, points)
        drift = self.drift()
        a, b = (self.time(*side, drift) for side in zip(crew.subjects, points, strict=True))
        self.pairs[
            *(each.identity["config"]["dim"] for each in crew.subjects), points[1].params["context"]
        ] += 1
        crew.round = self.result(points[1], [b] * 5)
        return Reading(Pair("turns", [[a] * 5, [b] * 5], [0] * 5, math.log(b / a)), True)


@pytest.fixture
def machine(project, monkeypatch):
    made = Machine()
    monkeypatch.setattr(loop, "Crew", made.crew)
    monkeypatch.setattr(paced, "take_pair", made.take_pair)
    monkeypatch.setattr(paced, "take_round", lambda *given: iter(paced.PacedRound(*given, lambda: made.now)))
    project.config = {"calibrate": False, "random_weights": True, "decode": {"contexts": [64, 256, 1024]}}
    for dim in (16, 32, 48):
        add(dim)
    return made


def add(dim, name=None, max_context=1024):
    (folder := Path("runs", name or f"m{dim}")).mkdir(parents=True, exist_ok=True)
    config = {"dim": dim, "n_heads": 2, "num_blocks": 1, "vocab_size": 32, "max_context": max_context}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def remove(name):
    Path("runs", name, "config.yaml").unlink()


def measured(project, suite="decode"):
    return {job.subject.columns["checkpoint"] for job in project.measure(suite) if job.subject.timed}


def assert_true(rows, pacer_dim, tolerance=0.015):
    """Ratios, and every steady time against any other."""
    levels = []
    for row in rows:
        shape = int(row["context"]), int(row["batch_size"])
        own = true_ms(int(row["checkpoint"][1:]), *shape, row["engine"])
        assert float(row["relative"]) == pytest.approx(own / true_ms(pacer_dim, *shape), rel=tolerance)
        assert float(row["relative_low"]) <= float(row["relative"]) <= float(row["relative_high"])
        assert row["relative_to"].startswith(f"m{pacer_dim}")
        levels.append(float(row["steady_ms"]) / own)
    assert max(levels) / min(levels) < 1 + 2 * tolerance
    assert levels[0] == pytest.approx(1, abs=0.12)


def test_ratios_and_curves_are_free_of_the_drift_that_medians_keep(project, machine):
    project.measure("decode")
    rows = project.rows("decode")
    assert_true(rows, 32)
    assert {(row["rounds"], row["flags"]) for row in rows} == {("3", "")}
    assert max(float(row["ci_high_ms"]) / float(row["ci_low_ms"]) for row in rows) > 2
    assert machine.pairs[32, 16, 64] == 6
    assert measured(project) == set()


def test_checkpoints_come_and_go_and_only_what_is_new_is_measured(project, machine):
    project.measure("decode")
    add(8), add(12)  # which would move the choice, were it made anew
    assert measured(project) == {"m8", "m12"}
    assert_true(project.rows("decode"), 32)
    remove("m32")
    assert measured(project) == set()
    pacer = int(project.rows("decode")[0]["relative_to"][1:])
    assert_true(project.rows("decode"), pacer)
    add(64)
    assert measured(project) == {"m64"}
    assert_true(project.rows("decode"), pacer)


@pytest.mark.parametrize("setting", ["pacer", "baseline"])
def test_a_new_pacer_joins_the_stored_ratios(project, machine, setting):
    project.measure("decode")
    add(80)
    project.config[setting] = "m80"
    assert measured(project) == {"m80"}
    assert_true(project.rows("decode"), 80)
    project.config[setting] = "m16"
    assert measured(project) == set()
    assert_true(project.rows("decode"), 16)


def test_a_lone_checkpoint_paces_its_own_curve_and_a_new_context_joins_it(project, machine):
    remove("m16"), remove("m48")
    project.measure("decode")
    project.config["decode"]["contexts"] = [8, 64, 256, 1024]
    assert {len(job.keys) for job in project.measure("decode")} == {1}
    assert_true(project.rows("decode"), 32)


def test_engines_share_one_pacer_and_get_more_time(project, machine):
    project.config |= {"engines": ["xla", "native"], "pacing_budget_s": 6, "precision": 0.01, "pacer": "m32"}
    project.measure("decode")
    rows = project.rows("decode")
    assert_true(rows, 32)
    assert {row["relative_to"] for row in rows} == {"m32 (xla, float32)"}
    pairs = {row["engine"]: int(row["pairs"]) for row in rows if row["checkpoint"] == "m16"}
    assert pairs == {"xla": 3 * (1 + 2), "native": 3 * (1 + 6)}
    assert all(row["flags"] == "imprecise" for row in rows if row["checkpoint"] == "m16")


def test_noisy_ratios_get_pairs_until_they_are_precise(project, machine):
    machine.noise, project.config["pacing_budget_s"] = 0.07, 1000
    project.measure("decode")
    rows = [row for row in project.rows("decode") if row["checkpoint"] != "m32"]
    assert all(float(row["relative_high"]) <= 1.05 * float(row["relative"]) for row in rows)
    assert sum(int(row["pairs"]) for row in rows) > 12 * len(rows)


def test_a_batch_of_one_is_the_decode_step(project, machine):
    project.config["batch"] = {"sizes": [1, 4, 16]}
    project.measure("batch")
    assert measured(project) == set()
    batch = project.rows("batch")
    steps = [row | {"case": "batch"} for row in project.rows("decode") if row["context"] == "256"]
    assert [row for row in batch if row["batch_size"] == "1"] == steps
    assert [row["batch_size"] for row in batch] == ["1", "4", "16"] * 3
    assert_true(batch, 32)
    stored = Folder(project.results).table("batch").rows
    assert [row.cells["steady_ms"] for row in stored] == pytest.approx(
        [float(r["steady_ms"]) for r in batch], 1e-5
    )


def test_a_batch_of_one_is_kept_for_a_later_decode(project, machine):
    project.config |= {"suites": ["batch"], "batch": {"sizes": [1, 4]}}
    project.measure("batch")
    assert_true(project.rows("batch"), 32)
    project.config["suites"] = ["decode"]
    assert {point.params["context"] for job in project.measure("decode") for point in job.subject.points} == {
        64,
        1024,
    }
    assert_true(project.rows("decode"), 32)


@pytest.mark.parametrize(
    ("failure", "said"),
    [(("skipped", "context 1024 is beyond"), "context 1024 is beyond"), (("oom", "x"), "both do not fit")],
)
def test_where_pacing_cannot_work_the_row_is_timed_alone_and_says_so(project, machine, failure, said):
    machine.fails = lambda sides, side, point: (
        (len(sides), side, point.params.get("context")) == (2, 0, 1024) and failure
    )
    project.measure("decode")
    rows = [row for row in project.rows("decode") if row["checkpoint"] != "m32"]
    for row in (row for row in rows if row["context"] == "1024"):
        assert (row["status"], row["relative"], row["steady_ms"]) == ("ok", "", "")
        assert "unpaced" in row["flags"] and "timed alone" in row["note"] and said in row["note"]
    assert_true([row for row in rows if row["context"] != "1024"], 32)
    assert measured(project) == set()


def test_a_broken_pacer_costs_only_its_own_rows(project, machine):
    machine.fails = lambda sides, side, point: (
        sides[side].identity["config"]["dim"] == 32 and ("wrong", "NaN")
    )
    project.measure("decode")
    rows = project.rows("decode")
    assert {row["status"] for row in rows if row["checkpoint"] == "m32"} == {"wrong"}
    assert_true([row for row in rows if row["checkpoint"] != "m32"], 16)


def test_an_output_that_is_wrong_in_a_later_pair_leaves_no_time(project, machine):
    machine.fails = lambda sides, side, point: side and machine.pairs[32, 16, 64] == 1 and ("wrong", "flaky")
    project.measure("decode")
    row = project.rows("decode")[0]
    assert (row["checkpoint"], row["status"], row["median_ms"], row["relative"]) == ("m16", "wrong", "", "")


def test_the_automatic_pacer_holds_the_longest_context(project, machine):
    add(32, max_context=256), add(16, max_context=256)
    project.measure("decode")
    assert {row["relative_to"] for row in project.rows("decode")} == {"m48"}


def test_a_contended_round_is_taken_again_and_flagged_points_by_themselves(project, machine):
    project.measure("decode")
    add(56)
    waits = iter([0.9, 0.0] * 1000)
    machine.awaited = lambda: next(waits)
    project.measure("decode")
    assert {row["flags"] for row in project.rows("decode")} == {""}

    add(64)
    machine.awaited = lambda: 0.9
    project.measure("decode")
    assert {row["checkpoint"] for row in project.rows("decode") if "contended" in row["flags"]} == {"m64"}
    assert measured(project) == set()
    machine.awaited, project.config["remeasure"] = lambda: 0.0, "flagged"
    assert measured(project) == {"m64"}
    assert {row["flags"] for row in project.rows("decode")} == {""}
    assert measured(project) == set()


def test_results_of_separate_runs_are_joined_by_measuring_one_of_them(project, machine):
    for engines in (["native"], ["xla"]):
        project.config["engines"] = engines
        project.measure("decode")
    project.config["engines"] = ["xla", "native"]
    assert {job.subject.name for job in project.measure("decode")} == {"m32 (native, float32)"}
    assert_true(project.rows("decode"), 32)
    assert measured(project) == set()


def test_checkpoints_that_were_each_timed_by_themselves_are_joined(project, machine):
    for checkpoints in ("runs/m32", "runs/m16", ["runs/m16", "runs/m32"]):
        project.config["checkpoints"] = checkpoints
        assert len(measured(project)) == 1
    assert_true(project.rows("decode"), 32)


def test_prune_keeps_a_former_pacer_and_drops_another_checkpoint(project, machine):
    project.measure("decode")
    remove("m32"), remove("m48")
    unused = [what for _, what in unused_files(parse_config(project.config), project.results)]
    assert {what.split()[0] for what in unused if "float32" in what} == {"m48"}


def test_a_table_as_of_some_time_has_the_same_figures(project, machine):
    remove("m16"), remove("m48")
    project.config["batch"] = {"sizes": [1, 4]}
    project.measure("batch")
    rows = Folder(project.results, as_of="9999").table("batch").rows
    found = {str(row.cells["batch_size"]): row.cells["steady_ms"] for row in rows}
    assert found == pytest.approx(
        {row["batch_size"]: float(row["steady_ms"]) for row in project.rows("batch")}, 1e-5
    )


def test_a_round_that_was_interrupted_is_finished_by_the_next_run(project, machine):
    def interrupt(sides, side, point):
        if sum(machine.pairs.values()) == 3:
            raise KeyboardInterrupt

    machine.fails, project.config["rounds"] = interrupt, 1
    with pytest.raises(KeyboardInterrupt):
        project.measure("decode")
    machine.fails = lambda *_: None
    assert measured(project) == {"m16", "m32", "m48"}
    assert min(int(row["pairs"]) for row in project.rows("decode")) == 6
    assert measured(project) == set()


def test_rounds_that_disagree_widen_the_interval():
    values = [0.0, 0.001, 0.002, 0.003, 0.1, 0.101, 0.102, 0.103, 0.05, 0.051, 0.052, 0.053]
    apart, mixed = (
        [Draw(value, False, group(n)) for n, value in enumerate(values)]
        for group in (lambda n: n // 4, lambda n: n % 3)
    )
    assert estimate(apart).log_ratio == estimate(mixed).log_ratio
    assert estimate(apart).half_width > 1.4 * estimate(mixed).half_width


def test_none_times_alone_and_a_wrong_name_is_refused(project, machine):
    project.config["pacer"] = "none"
    project.measure("decode")
    assert not machine.pairs
    assert {(row["status"], row["relative"], row["steady_ms"]) for row in project.rows("decode")} == {
        ("ok", "", "")
    }
    project.config["pacer"] = "m3"
    with pytest.raises(BenchmarkError, match="Did you mean 'm32'"):
        project.plan("decode")


def test_real_workers_take_turns_and_compile_cold_only_once(project):
    add(16, max_context=64), add(1024, max_context=128)
    project.config |= {
        "random_weights": True,
        "decode": {"contexts": [8, 128]},
        "pacer": "m1024",
        "pacing_budget_s": 0.1,
    }
    project.run("results/decode.csv")
    long, _, short, too_long = project.rows("decode")
    assert (short["relative_to"], long["relative"], too_long["status"]) == ("m1024", "1", "skipped")
    assert int(short["pairs"]) >= 2 and int(short["samples"]) >= 10 and short["checked"] == "True"
    assert float(short["peak_memory_mb"]) < float(long["peak_memory_mb"])
    rounds = Folder(project.results).table("decode").rows[2].rounds
    assert ["compile_ms" in each.result.readings for each in rounds] == [True, False]
    assert not (project.results / "work/scratch").exists()


def test_the_demos_never_take_the_place_of_a_missing_runs_folder(project, machine):
    project.measure("decode")
    rows = project.rows("decode")
    Path("runs").rename("elsewhere")
    (project.results / "decode.csv").unlink()
    assert (
        project.measure("decode")
        == project.measure("prefill")
        == project.plan("decode", forced=["decode"]).jobs
        == []
    )
    assert project.rows("decode") == rows and "runs/ is missing" in project.rows("prefill")[0]["note"]
    assert list(unused_files(parse_config(project.config), project.results)) == []
