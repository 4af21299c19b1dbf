"""Which cases count as variants, who gets each param, and the config's sweeps. Nothing is timed."""

import pytest

from steadybench import BenchmarkError, function_case
from steadybench.cases import builder, suite
from steadybench.cases.survey import survey
from steadybench.measure.devices import Device
from steadybench.pipeline.config import parse_config
from steadybench.plugin.kinds import PlanContext
from steadybench.records.contest import by_contest

HEAD = """
import functools
import numpy as np
from steadybench import BenchmarkCase, function_case as case
N = {"n": [4, 8]}
def make(n): return list(range(n))
def ref(x): return sum(x)
def a(x): return sum(x)
def b(x): return sum(x)
def tiled(x, tile=99): return sum(x)
def echo(*given, **named): return given, named
def plain(name, **more):
    return BenchmarkCase(name, "layers", ({"n": 4},), dict, dict, len, modes=["hot_op"], **more)
"""


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """In this process, which is much quicker than a survey of its own."""

    def listed(path, context):
        found = context.shared.get(path) or survey(path, open(path)) | {"files": {}}  # noqa: SIM115
        return context.shared.setdefault(path, found)

    monkeypatch.setattr(suite, "list_file", listed)
    monkeypatch.setattr("importlib.metadata.distributions", lambda: [])
    monkeypatch.setattr("steadybench.cases.survey._add_deferred_imports", lambda files: set())
    monkeypatch.setattr("steadybench.cases.survey.is_local", lambda file: False)
    monkeypatch.setattr("sys.path", list(__import__("sys").path))

    def planned(cases, params=None, **config):
        (path := tmp_path / "bench.py").write_text(f"{HEAD}\nCASES = [{cases}]")
        config = parse_config({"cases": {"files": [str(path)], "params": params}, **config})
        context = PlanContext(config, tmp_path)
        return suite.SUITE.arrange(context, suite.SUITE.subjects(context, Device()))

    return planned


def contests(subjects):
    found = by_contest((point for each in subjects for point in each.points), lambda point: point.columns)
    return {key: [point.columns["variant"] for point in own] for key, own in found.items()}


def called(subject, point):
    """The output of one call, once it has passed its check."""
    case = builder.build(subject, Device())(point)
    prepared = case.prepare(fixture := case.setup(point.params))
    output = case.run(prepared)
    assert case.check is None or case.check(point.params, fixture, prepared, output) is None
    return output


@pytest.mark.parametrize(
    ("cases", "family", "names"),
    [
        (
            "*(case(f, inputs=make, params=N, reference=ref) for f in (a, b))",
            "a / b",
            ["ref (reference)", "a", "b"],
        ),
        (
            "case(a, inputs=lambda n: [1] * n, params=N, reference=lambda x: sum(x)),\n"
            "case(b, inputs=lambda n: [1] * n, params=N, reference=lambda x: sum(x))",
            "a / b",
            ["reference", "a", "b"],
        ),
        ("case(a, inputs=make, params=N, reference=b), case(b, inputs=make, params=N)", "b", ["b", "a"]),
        ("*(case(f, inputs=make, params=N, variant_of='sums') for f in (a, b))", "sums", ["a", "b"]),
        (
            "case(a, inputs=make, params=N, variant_of='b'), case(b, inputs=np.arange(9).take, params=N)",
            "b",
            ["b", "a"],
        ),
        (
            "*(case(functools.partial(tiled, tile=t), inputs=make, params=N, reference=sum) for t in (1, 2))",
            "partial",
            ["sum (reference)", "partial", "partial #2"],
        ),
        ("case(tiled, inputs=make, params=N | {'tile': [1, 2]})", "tiled", ["tiled tile=1", "tiled tile=2"]),
        *(
            (
                f"case(tiled, params=N | {{'tile': [1, 2]}}, {rest})",
                "tiled",
                [reference, "tiled tile=1", "tiled tile=2"],
            )
            for reference, rest in [
                ("sum (reference)", "inputs=make, reference=sum"),
                ("reference", "inputs=lambda n, **_: make(n), reference=lambda x: sum(x)"),
                ("reference", "inputs=lambda n, tile: (make(n), tile), reference=lambda x, _: sum(x)"),
                ("reference", "inputs=lambda n, tile: (*[make(n)], tile), reference=lambda x, tile: sum(x)"),
                ("reference", "inputs=lambda n, tile: (make(n),) + (tile,), reference=lambda x, _: sum(x)"),
                ("tiled (reference)", "inputs=lambda **p: make(p['n']), reference=tiled, settings='tile'"),
            ]
        ),
    ],
)
def test_the_natural_ways_to_write_variants(plan, cases, family, names):
    (subject,) = plan(cases)
    assert contests([subject]) == {(family, f"n={n}"): names for n in (4, 8)}
    assert {point.columns["speedup_over"] for point in subject.points} == {names[0]}
    if "take" not in cases:
        assert {called(subject, point) for point in subject.points} in ({6, 28}, {4, 8})


@pytest.mark.parametrize(
    "cases",
    [
        "case(a, inputs=make, params=N, reference=ref)",
        "case(sum, inputs=make, params=N), case(max, inputs=make, params=N)",
        "*(case(f, inputs=make, params=N, reference=f, group='numpy') for f in (sum, max))",
        "*(case(f, inputs=make, params=N, group='numpy') for f in (sum, sorted))",
        "*(case(f, inputs=make, params=N, reference=r, group='numpy') for f, r in ((a, ref), (len, None)))",
        "case(tiled, inputs=lambda n, tile: (*[make(n)], tile), params=N | {'tile': [1, 2]}, reference=max)",
        "case(a, inputs=make, params=N, reference=ref), case(b, inputs=lambda n: [0] * n, params=N, reference=ref)",
        "*(case(a, inputs=lambda n, k=k: [k] * n, params=N, reference=ref) for k in (1, 2))",
        "*(case(a, np.full(9, k), reference=ref) for k in (1, 2))",
        "*(case(a, inputs=make, params={'n': n}, reference=ref) for n in (4, 8))",
        "*(case(f, [1], reference=lambda x: None) for f in (list.sort, list.clear))",
        "case(np.fft.fft, inputs=lambda n: np.ones(n), params=N, reference=lambda x: np.fft.fft(x))",
        "case(tiled, inputs=lambda n: (make(n), n), params=N, reference=lambda x, n: sum(x))",
        "case(lambda x, k: x[:k], inputs=make, params=N | {'k': [1, 2]}, reference=lambda x, k: x[:k])",
        "case(lambda n: 7, params=N, reference=lambda n: 7)",
        "plain('linear'), plain('conv')",
        "*(case(f, inputs=make, params=N, reference=ref, variant_of=f.__name__ * 2) for f in (a, b))",
    ],
)
def test_unrelated_cases_are_planned_as_ever(plan, cases):
    (subject,) = plan(cases)
    assert subject.pacing is None and subject.points and [subject] == plan(cases, pacer="none")


def test_equal_fixed_arguments_and_a_full_case_make_variants_and_the_rest_stays_apart(plan):
    cases = "*(case(f, np.ones(9), reference=lambda x: 9.0) for f in (a, b)), case(max, [1]), "
    cases += "plain('p', variant_of='op'), plain('q', variant_of='op')"
    rest, variants = plan(cases)
    assert [point.case for point in rest.points] == ["max"] and rest.pacing is None
    assert contests([variants]) == {
        ("a / b", ""): ["a", "b"],
        ("op", "n=4"): ["p", "q"],
    }  # a constant is not timed
    assert contests(plan(cases, pacer="none")) == {}
    assert {point.columns["speedup_over"] for point in plan(cases, pacer="q")[1].points} == {"a", "q"}


def test_a_setting_reaches_the_function_once(plan):
    seen = "lambda x, tile=99: tile"
    for inputs in (
        "make",
        "lambda n, tile: make(n)",
        "lambda n, tile: (make(n), tile)",
        "lambda **p: [p['n']]",
    ):
        (subject,) = plan(
            f"case({seen}, inputs={inputs}, params={{'n': 4, 'tile': [1, 2]}}, settings=['tile'])"
        )
        assert [called(subject, point) for point in subject.points] == [1, 2]
    with pytest.raises(BenchmarkError, match="'tyle', which is not in `params`"):
        function_case(sum, params={"tile": [1]}, settings=["tyle"])


ECHO = "case(echo, params={'n': [4, 8], 'dtype': [np.int8, np.int16], 'shape': [(1, 2)], 'rate': 0.5})"


def test_the_configs_values_arrive_with_the_types_of_the_files(plan):
    given = {"n": "8, 1e3", "dtype": "int16", "shape": [[3, 4]], "rate": 2}
    (subject,) = plan(ECHO, {"ec*": given})
    found = [called(subject, point)[1] for point in subject.points]
    assert [
        (repr(each["n"]), each["dtype"].__name__, each["shape"], repr(each["rate"])) for each in found
    ] == [(n, "int16", (3, 4), "2.0") for n in ("8", "1000")]


@pytest.mark.parametrize("given", [{"m = n": [1, 3]}, [{"m": 1, "n": 1}, {"m": 3, "n": 3}]])
def test_params_can_vary_together(plan, given):
    (subject,) = plan("case(echo, params={'m': [1, 2], 'n': [1, 2]})", {"echo": given})
    assert [called(subject, point)[1] for point in subject.points] == [{"m": 1, "n": 1}, {"m": 3, "n": 3}]


def test_a_cases_own_sweep_wins_over_its_groups(plan):
    cases = "*(case(f, inputs=make, params=N, group='sums', variant_of='sums') for f in (a, b))"
    assert contests(plan(cases, {"a": {"n": [2]}, "sums": {"n": [2, 3]}})) == {
        ("sums", "n=2"): ["a", "b"],
        ("sums", "n=3"): ["b"],
    }


def test_a_new_point_never_takes_the_results_of_its_namesake(plan):
    cases = (
        "case(min, inputs=make, params={'n': 4}, name='f'), case(max, inputs=make, params={'n': 8}, name='f')"
    )
    (before,), (after,) = plan(cases), plan(cases, {"f": {"n": 8}})
    assert [called(after, point) for point in after.points] == [0, 7]
    assert [point in before.points for point in after.points] == [False, True]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"ecko": {"n": 1}}, "no case or group is named 'ecko'. Did you mean 'echo'"),
        ({"echo": {"N": 1}}, "'echo' has no param 'N'. It has: n, dtype"),
        ({"echo": {"n": 1.5}}, "takes whole numbers for n, not 1.5"),
        ({"echo": {"n": "64 128"}}, r"write them as \[1, 2\]"),
        ({"echo": {"n": "1,000"}}, "write 1000"),
        ({"echo": {"dtype": "int32"}}, r"its file names \(int8, int16\)"),
        ({"echo": {"shape": [3, 4]}}, r"as in \[\[64, 64\]\]"),
        ({"echo": {"n": []}}, "the list is empty"),
        ({"echo": {"n": None}}, "`n` has no values"),
        ({"n": [1, 2]}, "expected params with values"),
        ({"echo": [{"n": 1}, {"rate": 2}]}, "must give the same params"),
        ({"echo": {"n": list(range(200)), "rate": list(range(200))}}, "over 10,000 points"),
    ],
)
def test_a_bad_sweep_is_named(plan, params, message):
    with pytest.raises(BenchmarkError, match=f"cases.params.*{message}"):
        plan(ECHO, params)
