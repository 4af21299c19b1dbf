"""Every timed call of a user's case does the work of the first. Work is counted on a fake clock."""

import array
import collections
import functools
import io
import itertools
import os
import queue
import random
import sqlite3
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from counted_work import CLOCK, Box, fake_clock, takes, timed, work

from steadybench import BenchmarkCase, WrongOutput, function_case, run_case
from steadybench.measure import harness, pieces, snapshot, turns
from steadybench.measure.case import DOUBTS
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint

pytestmark = pytest.mark.usefixtures(fake_clock.__name__)


def drain(items):
    return sum(work(1, bool([items.pop()])) for _ in range(len(items)))


def eat(items):
    return sum(work() for _ in items)


def empty_queue(waiting):
    return eat(waiting.get() for _ in range(waiting.qsize()))


def filled(kind):
    waiting = kind()
    for item in "abc":
        waiting.put(item)
    return waiting


def sort(values):
    work(3 if values[0] > values[-1] else 0.01)
    values.sort()


def piped():
    reading, writing = os.pipe()
    os.write(writing, b"a\nb\nc")
    os.close(writing)
    return os.fdopen(reading)


class Parser:
    def __init__(self):
        self._at = 0

    def read_on(self):
        while self._at < 3:
            self._at += work()


RENEWABLE = [
    (drain, lambda: [1, 2, 3]),
    (drain, lambda: {1, 2, 3}),
    (drain, lambda: collections.deque("abc")),
    (drain, lambda: bytearray(b"abc")),
    (drain, lambda: array.array("d", [1, 2, 3])),
    (lambda box: drain(box["a"][0].items), lambda: {"a": (SimpleNamespace(items=[1, 2, 3]),)}),
    (lambda counts: eat(counts.popitem() for _ in list(counts)), lambda: collections.Counter("abc")),
    (empty_queue, lambda: filled(queue.Queue)),
    (eat, lambda: iter("abc")),
    (eat, lambda: map(str, "abc")),
    (eat, lambda: io.BytesIO(b"a\nb\nc")),
    (sort, lambda: [3.0, 2.0, 1.0]),
    (sort, lambda: np.arange(20_000.0)[::-1].copy()),
    (sort, lambda: np.arange(40_000.0)[::-2]),
    (Parser.read_on, Parser),
]
ONE_OFF = [
    (eat, piped),
    (eat, lambda: (letter for letter in "abc")),
    (empty_queue, lambda: filled(queue.SimpleQueue)),
]


@pytest.mark.parametrize(("function", "make"), RENEWABLE + ONE_OFF)
def test_each_call_gets_fresh_inputs_off_the_clock(function, make):
    result = timed(function_case(function, inputs=lambda: (work(100, make()),), reference=function))
    assert takes(3, result) and result.checked and "untimed" in result.notes


@pytest.mark.parametrize(("function", "make"), RENEWABLE)
def test_a_fixed_argument_is_as_it_was_for_the_next_point(function, make):
    case = function_case(function, make())
    assert takes(3, timed(case)) and takes(3, timed(case))


@pytest.mark.parametrize(("function", "make"), ONE_OFF)
def test_a_fixed_argument_that_cannot_be_renewed_gets_no_time(function, make):
    result = timed(function_case(function, make()))
    assert (result.status, result.samples_ms) == ("error", []) and "`inputs`" in result.notes


@pytest.mark.parametrize(("mode", "ms"), [("hot_op", 3), ("cold_op", 13), ("backward", 13)])
@pytest.mark.parametrize(("function", "make"), [RENEWABLE[0], ONE_OFF[1]])
def test_every_mode_renews_a_fixture(function, make, mode, ms):
    case = BenchmarkCase("x", "", ({},), lambda _: make(), lambda made: work(10, made), function, function)
    assert takes(ms, timed(replace(case, check=lambda *seen: seen[3] == 3), mode))


def test_inputs_too_large_for_a_first_copy_are_made_once_more(monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_COPIED_BYTES", 10)
    values = np.arange(99.0)[::-1].copy()
    assert takes(3, timed(function_case(sort, inputs=values.copy)))
    assert "cannot be renewed" in timed(function_case(sort, inputs=lambda: values[:])).notes

    def mark(rows):
        work(sum(row.pop("ms", 0) for row in rows))

    assert takes(5, timed(function_case(mark, inputs=lambda: [{"ms": 1e-3} for _ in range(5000)])))


def test_a_deeply_nested_input_is_timed():
    linked = functools.reduce(lambda rest, _: Box(rest), range(5000), np.ones(7))
    result = timed(function_case(lambda _: work(), linked))
    assert takes(1, result) and result.workload["n_in"] == 7


def test_the_budgets_count_the_making_of_inputs():
    start = CLOCK.ns
    case = function_case(lambda items: work(0.001, next(items)), inputs=lambda: work(500, (x for x in "a")))
    result = run_case(case, {})
    assert (result.calls_per_sample, result.repeats) == (1, 5) and CLOCK.ns - start < 5e9


def test_the_checksum_sees_order_and_constants():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 100_000, 20):
        values = rng.random(size)
        changed = (values, values[::-1].copy(), -values, np.zeros(size), np.full(size, 2.0))
        assert len(set(map(pieces._checksum, changed))) == 5


def test_tensors_frames_and_donated_buffers_are_renewed():
    import jax
    import pandas as pd
    import torch

    def shrink(frame):
        work(frame["a"].sum())
        frame["a"] = 0

    tensor = torch.ones(3, 2, dtype=torch.bfloat16).T
    assert takes(6, timed(function_case(lambda x: work(float(x.sum()), x.zero_()), tensor)))
    assert takes(3, timed(function_case(shrink, pd.DataFrame({"a": [1, 2]}), reference=shrink)))
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    assert timed(function_case(step, inputs=lambda: jax.numpy.ones(3), reference=lambda x: x + 1)).checked


class Mesh:
    def __init__(self):
        self._maps = {}

    def solve(self):
        return work(1, self._maps.get(1) or self._maps.setdefault(1, work(9, 2))) + 1


def test_benign_state_and_output_buffers_get_no_note():
    cases = [
        function_case(Mesh.solve, inputs=Mesh),
        function_case(lambda rng: work(1, rng.random()), random.Random(0), reference=random.Random.random),
        function_case(lambda a, out: work(1, np.add(a, a, out)), np.ones(3), np.full(3, 9.0)),
        function_case(lambda out: work(1, out.fill(1)), np.full(3, 9.0)),
        function_case(lambda model: work(1, setattr(model, "n", model.n + 1)), SimpleNamespace(n=0)),
        function_case(lambda endless: work(1, next(endless)), (n for n in itertools.count())),
    ]
    for result in map(timed, cases):
        assert takes(1, result) and not result.notes


def test_a_blank_array_is_restored_only_if_that_changes_the_work():
    def visit(seen):
        work(3 - seen.sum())
        seen[:] = 1

    assert takes(3, timed(function_case(visit, np.zeros(3))))
    out = np.zeros(3)
    point = ReadyPoint(
        replace(function_case(lambda out: work(1, out.fill(1)), out), watched=True), {}, "hot_op", Device()
    )
    assert [(point.timer(2), out.sum())[1] for _ in "ab"] == [0, 3]
    point.close()
    assert not out.any()


def test_state_carries_on_if_asked_and_in_a_suites_own_case():
    log = []
    case = function_case(lambda log: log.append(1) or work(1, len(log)), log, reference=lambda _: 1)
    assert takes(1, timed(replace(case, fresh_inputs=False))) and len(log) > 5
    log.clear()
    harness.time_point(ReadyPoint(case, {}, "hot_op", Device()), harness.Sampling(warmup=1, repeats=3))
    assert len(log) == 5


@pytest.mark.parametrize("ms", [1, 50])
def test_a_later_call_that_is_wrong_gets_no_time(ms):
    calls = itertools.count()
    result = timed(function_case(lambda: work(ms, next(calls) > 3), reference=bool))
    assert (result.status, result.samples_ms) == ("wrong", []) and "later call" in result.notes


def test_chance_and_gradients_outside_the_inputs_are_no_late_fault():
    import torch

    def backward():
        (2 * weights).sum().backward()
        return weights.grad

    weights, own, first = torch.ones(3, requires_grad=True), random.Random(1), random.Random(1).random()
    numbers = np.random.default_rng(1)
    random.seed(1)
    for function, value in [
        (lambda: random.random(), first),
        (lambda: own.random(), first),
        (lambda: numbers.random(), np.random.default_rng(1).random()),
        (backward, np.full(3, 2)),
    ]:
        result = timed(function_case(function, reference=functools.partial(np.copy, value)))
        assert (result.status, result.checked, result.notes) == ("ok", True, "")
    case = BenchmarkCase(
        "x", "", ({},), lambda _: torch.ones(1), torch.Tensor.requires_grad_, abs, torch.Tensor.backward
    )
    assert timed(replace(case, check=lambda *seen: seen[1].grad == 1), "backward").status == "ok"


def test_chance_does_not_excuse_a_late_fault():
    def cursor():
        random.random()
        return sqlite3.connect(":memory:").execute("values (1), (2)")

    calls = itertools.count()
    for case in (
        function_case(eat, inputs=cursor, reference=lambda _: 2),
        function_case(lambda: work(random.random() + 1, next(calls) > 3), reference=bool),
    ):
        assert timed(case).status == "wrong"


def test_the_late_check_of_a_slow_function_costs_no_call():
    calls = itertools.count()
    case = function_case(lambda: work(50, next(calls) >= 0), reference=lambda: True)
    assert run_case(case, {}, warmup=1, repeats=3).checked and next(calls) == 5


def test_turns_renew_inputs_and_check_a_late_call():
    def warmed(case):
        point = ReadyPoint(replace(case, watched=True), {}, "hot_op", Device())
        session = SimpleNamespace(state={"ready": point})
        return session, turns.warm(session)

    session, plan = warmed(function_case(drain, [1, 2, 3], reference=len))
    assert turns.take_turn(session, plan["calls"])[0] == pytest.approx(3e-3, abs=1e-6) and not plan["doubt"]
    calls = itertools.count()
    with pytest.raises(WrongOutput, match="later call"):
        warmed(function_case(lambda: work(1, next(calls) > 2), reference=bool))
    broken = []
    session, plan = warmed(function_case(lambda: work(1, bool(broken)), reference=bool))
    broken.append(plan["checks_late"])
    with pytest.raises(WrongOutput, match="later call"):
        turns.check_late(session)
    assert broken == [True]


@pytest.mark.parametrize(("ms", "flagged"), [(0.001, True), (1, False)])
def test_an_iterable_that_is_made_in_no_time_is_unfinished(ms, flagged):
    class Rows:
        def __iter__(self):
            yield work(5)

    assert (
        "Rows, which works as it is iterated" in run_case(function_case(lambda: work(ms, Rows())), {}).notes
    ) == flagged


def memoised():
    table, left, unsorted, result = {}, [1, 2, 3], [3, 2, 1], None

    def by_hand():
        return table.get(1) or table.setdefault(1, work(5))

    def once():
        nonlocal result
        result = result or work(5)

    class Lazy:
        value = functools.cached_property(lambda self: work(5))

    @functools.cache
    def short(n):
        return n and work(0.001, short(n - 1) + n)

    class Layer(threading.Event):  # a library's class, as a torch module is
        kept = None

        def __call__(self):
            self.kept = self.kept or work(1, [2])
            return self.kept

    inner, used = functools.cache(work), map(work, [5])
    return [
        function_case(functools.cache(work), 5),
        function_case(lambda: inner(5) + 1),
        function_case(by_hand),
        function_case(once),
        function_case(lambda lazy: lazy.value, inputs=Lazy),
        function_case(lambda: drain(left)),
        function_case(lambda: sort(unsorted)),
        function_case(lambda: sum(used)),
        function_case(lambda: short(30)),
        function_case(Layer()),
    ]


@pytest.mark.parametrize("number", range(10))
def test_later_calls_that_do_far_less_are_flagged(number):
    result = timed(memoised()[number])
    assert result.details[DOUBTS] == "less_work" and "later calls do far less" in result.notes


def test_an_honest_slow_first_call_is_not_flagged(monkeypatch):
    def importing():
        if "made_up" not in sys.modules:
            monkeypatch.setitem(sys.modules, "made_up", work(50))

    costs, log = itertools.chain([50], itertools.repeat(0.01)), []
    table = functools.cache(lambda: work(50))
    for function in (importing, lambda: log.append(work(next(costs))), lambda: work(0.1, table())):
        assert timed(function_case(function)).notes == ""


def test_a_flag_or_a_counter_is_no_input_that_was_used_up():
    def step(state):
        state["calls"] += 1
        work(0 if state["ready"] else 50)
        state["ready"] = True
        return work(1, 1000 + state["calls"])

    shared, given = {"ready": False, "calls": 0}, {"ready": False, "calls": 0}
    once = {"first": True}
    for case in (
        function_case(lambda: step(shared)),
        function_case(step, given),
        function_case(lambda: (work(51 if once["first"] else 1), once.update(first=False))),
    ):
        result = timed(case)
        assert takes(1, result) and not result.notes
    assert given["calls"] >= 8

    def visit(seen):
        for node in [node for node in seen if not seen[node]]:
            seen[node] = work(1, True)

    assert takes(3, timed(function_case(visit, dict.fromkeys("abc", False))))


def test_a_cache_of_compiled_functions_is_not_flagged():
    import jax

    compiled = functools.cache(lambda n: work(50, jax.jit(abs)))
    assert timed(function_case(lambda: work(0.01, compiled(1) is None))).notes == ""
