"""Files that were written for pytest-benchmark or asv, run as they stand by real workers."""

import json
import textwrap
from dataclasses import replace

import pytest

from steadybench.cases.adopted.folders import case_files
from steadybench.cases.adopted.kinds import ASV, PYTEST, tool_of
from steadybench.cases.suite import SUITE, file_subject
from steadybench.cli.main import main
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.plugin import PlanContext
from steadybench.runner.command import measure_now

LOG = """
def log(event):
    with open({!r}, "a") as file:
        print(event, file=file)
"""
PYTEST_PROJECT = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        addopts = "-n 4 --cov lib --benchmark-skip --benchmark-sort mean -m 'not benchmark' --strict-config"
        filterwarnings = ["error"]
        timeout = 1
    """,
    "conftest.py": """
        import pytest
        from events import log

        def pytest_benchmark_update_json(config, benchmarks, output_json): ...

        @pytest.fixture(scope="module")
        def shared():
            log("module up")
            yield [3, 1, 2]
            log("module down")

        @pytest.fixture(params=[2, 3])
        def size(request):
            return request.param
    """,
    "tests/__init__.py": "",
    "tests/helper.py": "def check(value):\n    assert value == 4",
    "tests/test_it.py": """
        import functools, os, sqlite3, time
        import numpy as np
        import pytest
        from pytest_benchmark.fixture import BenchmarkFixture
        from events import log
        from .helper import check

        CASES = [pytest.param([1], id="short"), pytest.param([1, 2], id="long")]

        def sort_once(values):
            assert values == [3, 1, 2]
            values.sort()

        def test_plain():
            log("plain")

        @pytest.mark.benchmark(group="sums")
        @pytest.mark.parametrize("values", CASES)
        def test_ids(benchmark: BenchmarkFixture, values):
            assert benchmark(sum, values) == sum(values)

        class TestClass:
            def test_sized(self, benchmark, size):
                benchmark.group, benchmark.extra_info["size"] = "late", size
                check(benchmark(pow, 2, exp=2))

        def test_wrong(benchmark):
            result = benchmark(abs, -3)
            assert result == 4

        def test_wrong_later(benchmark):
            assert benchmark(later) == 1

        def later():
            later.calls = getattr(later, "calls", 0) + 1
            return later.calls

        def test_unchecked(benchmark):
            assert abs(-1) == 1
            benchmark(abs, -1)
            assert benchmark.stats.stats.mean < 100

        def test_alive(benchmark, tmp_path, monkeypatch):
            monkeypatch.setenv("ALIVE", "yes")
            (tmp_path / "a").write_text("a")
            connection = sqlite3.connect(":memory:")
            with np.errstate(divide="raise"):
                @benchmark
                def result():
                    assert os.environ["ALIVE"] and np.geterr()["divide"] == "raise"
                    return connection.execute("select 1").fetchone(), (tmp_path / "a").read_text()
            connection.close()

        def test_undone(benchmark):
            assert benchmark(os.environ.get, "ALIVE") is None

        def test_sorts(benchmark, shared):
            benchmark(sort_once, shared)
            assert shared == [1, 2, 3]

        def test_closure(benchmark, shared):
            benchmark(lambda: sort_once(shared))

        def test_iterator(benchmark):
            def total(items):
                assert sum(items) == 6
            benchmark(total, (n for n in range(4)))

        def test_pedantic(benchmark):
            made, ended = [], []
            def setup():
                assert len(made) == len(ended)
                made.append(1)
                return ([3, 1, 2],), {}
            benchmark.pedantic(sort_once, setup=setup, teardown=ended.append, rounds=3)
            assert ended == [[1, 2, 3]] * 3

        def test_once(benchmark, tmp_path):
            benchmark.pedantic((tmp_path / "new").mkdir)

        @functools.cache
        def slow(n):
            time.sleep(0.05)
            return [n]

        def test_cached(benchmark):
            benchmark(lambda: slow(1))

        def test_meant(benchmark):
            benchmark.extra_info["fresh_inputs"] = False
            benchmark(slow, 2)

        @pytest.mark.skipif(True, reason="not here")
        def test_skipped(benchmark): ...

        @pytest.mark.xfail(reason="known")
        def test_expected(benchmark):
            assert benchmark(abs, 1) == 2

        def test_unused(benchmark): ...

        def test_raises(benchmark):
            benchmark(divmod, 1, 0)

        def test_no_fixture(benchmark, nothing): ...
    """,
}
ASV_SUITE = {
    "benchmarks/__init__.py": "",
    "benchmarks/signal.py": "raise ImportError('it must not shadow the library')",
    "benchmarks/common.py": """
        class _Sized:
            params, param_names = [[1, 2], ["a"]], ["n"]
            def time_inherited(self, n, letter):
                assert self.ready == n
    """,
    "benchmarks/bench.py": """
        import os, signal, time
        import numpy as np
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark, skip_for_params
        from events import log
        from .common import _Sized

        class Child(_Sized):
            def setup(self, n, letter):
                if n == 2:
                    raise NotImplementedError("too large")
                self.ready = n

        class Once:
            number = 1
            def setup(self):
                os.mkdir("made")
            def teardown(self):
                os.rmdir("made/inner")
                os.rmdir("made")
            def time_once(self):
                os.mkdir("made/inner")

        class Outside:
            def setup(self):
                open("flag", "w").close()
            def time_raises_again(self):
                os.remove("flag")
            def time_quicker_again(self):
                if os.path.exists("flag"):
                    os.remove("flag")
                    sum(range(3_000_000))

        class Changes:
            def setup(self):
                self.values, self.matcher = [3, 1, 2], __import__("difflib").SequenceMatcher()
            def time_sort(self):
                assert self.values == [3, 1, 2]
                self.values.sort()
            def time_library(self):
                assert self.matcher.a == ""
                self.matcher.set_seq1("a")

        class Cached:
            params = [1, 2]
            def setup_cache(self):
                log("cache")
                open("data", "w").close()
                return "cache"
            def time_cached(self, cache, n):
                assert cache == "cache" and os.path.exists("data")
            time_cached.pretty_name = "Cached, prettily"

        class Memory:
            def setup(self):
                np.ones(200_000_000, "u1")
            def peakmem_array(self):
                np.ones(60_000_000, "u1")
            def mem_list(self): ...
            def track_count(self): ...

        def fill():
            global values
            values = [3, 1, 2]

        def time_global():
            assert values.pop() == 2
        time_global.setup = fill

        @skip_for_params([(1,)])
        def time_skips(n):
            raise SkipNotImplemented("not yet")
        time_skips.params = [1, 2]

        @skip_benchmark
        def time_never(): ...

        def time_slow():
            time.sleep(30)
        time_slow.timeout = 0.05

        def timeraw_import():
            return "json.dumps(1)", "import json"
    """,
}


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


class Project:
    """Written, listed and measured once."""

    def __init__(self, folder, files, path):
        self.home, self.context = folder / "project", lambda: PlanContext({}, folder / "scratch")
        write(self.home, files | {"events.py": LOG.format(str(folder / "log")), ".git/HEAD": ""})
        self.files, self.path = set(self.home.rglob("*")), self.home / path
        self.subject = file_subject(self.path, self.context())
        quick = replace(self.subject, warmup=1, repeats=2)
        self.results = [point.result for _, point in measure_now(SUITE, quick, Device(), None)]
        self.events = (folder / "log").read_text().splitlines()

    def __getitem__(self, name):
        return next(result for result in self.results if result.case == name)

    def all(self, name):
        return [(result.params, result.status) for result in self.results if result.case == name]


@pytest.fixture(scope="module")
def tests(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("pytest"), PYTEST_PROJECT, "tests/test_it.py")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("asv"), ASV_SUITE, "benchmarks/bench.py")


def test_tests_run_with_their_own_fixtures_and_only_assertions_on_the_call_check_it(tests):
    checked = ("ids", "alive", "undone", "sorts", "iterator", "pedantic")
    expected = {f"test_{name}": ("ok", True) for name in checked} | {"TestClass::test_sized": ("ok", True)}
    expected |= {
        f"test_{name}": ("ok", False) for name in ("unchecked", "closure", "once", "cached", "meant")
    }
    assert {r.case: (r.status, r.checked) for r in tests.results if r.samples_ms} == expected


def test_a_test_that_cannot_be_timed_says_why(tests):
    expected = {
        "test_wrong": ("wrong", "assert result == 4; the call returned 3"),
        "test_wrong_later": ("wrong", "the first call was right"),
        "test_skipped": ("skipped", "not here"),
        "test_expected": ("skipped", "expected to fail: known"),
        "test_unused": ("skipped", "does not call it"),
        "test_raises": ("error", "ZeroDivisionError"),
        "test_no_fixture": ("error", "no fixture is named `nothing`"),
    }
    for name, (status, note) in expected.items():
        assert (tests[name].status, tests[name].samples_ms) == (status, []) and note in tests[name].notes


def test_parameters_groups_and_extra_info_reach_the_row(tests):
    assert tests.all("test_ids") == [({"id": "short"}, "ok"), ({"id": "long"}, "ok")]
    assert tests.all("TestClass::test_sized") == [({"size": 2}, "ok"), ({"size": 3}, "ok")]
    assert tests.subject.points[0].columns["group"] == "sums"
    assert tests["TestClass::test_sized"].details == {"group": "late", "info_size": 2}


def test_a_cache_that_the_check_filled_is_still_flagged(tests):
    assert tests["test_cached"].details == {"harness_flags": "less_work"}
    assert tests["test_meant"].details == {}


def test_fixtures_of_a_module_are_torn_down_and_nothing_is_written_in_the_project(tests):
    assert tests.events == ["module up", "module down"]
    assert set(tests.home.rglob("*")) == tests.files


def test_an_edit_to_a_conftest_or_a_new_one_changes_the_key(tests):
    assert {"helper.py", "../conftest.py"} <= set(tests.subject.identity["modules"])
    (tests.home / "tests/conftest.py").write_text("\nimport nowhere")
    (point,) = file_subject(tests.path, tests.context()).points
    (tests.home / "tests/conftest.py").unlink()
    assert point.outcome[0] == "error" and "conftest.py, line 2: ModuleNotFoundError" in point.outcome[1]


def test_every_call_of_an_asv_benchmark_meets_the_state_that_setup_made(suite):
    for name in (
        "Once.time_once",
        "Changes.time_sort",
        "Changes.time_library",
        "time_global",
        "Outside.time_raises_again",
    ):
        assert (suite[name].status, len(suite[name].samples_ms), suite[name].checked) == ("ok", 2, False)
        assert "untimed" in suite[name].notes
    assert "number = 1" in suite["Outside.time_quicker_again"].notes
    assert set(suite.home.rglob("*")) == suite.files


def test_asv_params_inheritance_and_setup_cache(suite):
    assert suite.all("Child.time_inherited") == [
        ({"n": 1, "param2": "a"}, "ok"),
        ({"n": 2, "param2": "a"}, "skipped"),
    ]
    assert suite.all("Cached.time_cached") == [({"param1": 1}, "ok"), ({"param1": 2}, "ok")]
    assert suite.events == ["cache"]
    assert "Cached, prettily" in [point.columns.get("pretty_name") for point in suite.subject.points]


def test_asv_skips_timeouts_and_other_kinds(suite):
    skipped = {result.case: result.notes for result in suite.results if result.status == "skipped"}
    assert set(skipped) == {
        "Child.time_inherited",
        "Memory.mem_list",
        "Memory.track_count",
        "time_skips",
        "time_never",
    }
    assert "not a time" in skipped["Memory.track_count"] and "not yet" in skipped["time_skips"]
    assert (suite["time_slow"].status, suite["timeraw_import"].status) == ("timeout", "ok")


def test_peakmem_is_the_peak_of_the_call_and_not_of_its_setup(suite):
    result = suite["Memory.peakmem_array"]
    assert 55 < result.details["call_peak_mb"] < 70
    assert result.details["call_peak_mb"] < result.readings["peak_memory_mb"] < 200


@pytest.mark.parametrize(
    ("name", "source", "tool"),
    [
        ("a.py", "def test_a(benchmark): ...", PYTEST),
        ("a.py", "def bench_a(benchmark): ...", PYTEST),
        ("test_a.py", "CASES = [1]\ndef track_it(): ...\ndef test_a(wrapped): ...", PYTEST),
        ("test_a.py", "from steadybench import function_case\nCASES = []\ndef test_a(benchmark): ...", None),
        ("a.py", "import steadybench\ndef time_it(): ...\nCASES = []", None),
        ("a.py", "from helper import CASES\ndef test_it(): ...", None),
        ("a.py", "class A:\n    def time_a(self): ...\n    def test_data(self): ...", ASV),
        ("a.py", "from .common import Base\nclass A(Base): ...", ASV),
        ("a.py", "def f():\n    def time_it(): ...", None),
        ("a.py", "def f(:", None),
    ],
)
def test_the_tool_is_told_from_the_source(tmp_path, name, source, tool):
    write(tmp_path, {name: source})
    assert tool_of(tmp_path / name) == tool


def test_a_folder_stands_for_its_benchmarks_and_not_for_their_helpers(tmp_path):
    empty = {"common.py": "from . import a", "typo.py": "import steadybench\ncases = []"}
    others = {
        "conftest.py": "",
        "script.py": "exit()",
        "clock.py": "def time_stamp(): ...",
        "test_plain.py": "def test_a(): ...",
        "in/own.py": "CASES = []",
    }
    wanted = {"bench.py": "def time_a(): ...", "in/test_deep.py": "import clock\ndef test_a(benchmark): ..."}
    write(tmp_path, empty | others | wanted)

    def found(pattern):
        files = case_files([str(tmp_path / pattern)], lambda path: path.name in empty)
        return [str(path.relative_to(tmp_path)) for path in files]

    assert found("") == ["bench.py", "typo.py", "in/test_deep.py"]
    assert found("[bc][eo]*.py") == ["bench.py"]
    assert found("common.py") == ["common.py"]
    with pytest.raises(BenchmarkError, match="no file at"):
        found("test_*.py")


def test_compare_judges_a_peakmem_point_by_its_memory(tmp_path, capsys):
    source = "def peakmem_it():\n    b'x' * {}_000_000"
    write(tmp_path, {"a.py": source.format(1), "b.py": source.format(20)})
    sides = [str(tmp_path / name) for name in ("a.py", "b.py")]
    assert (
        main(["compare", *sides, "--budget", "1", "--records", str(tmp_path / "results"), "--json", "-"]) == 1
    )
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["verdict"], row["memory"]) == ("more_memory", "more")
    assert 15 < row["b_peak_mb"] - row["a_peak_mb"] < 25
