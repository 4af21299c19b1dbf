"""A lazy result is finished on the clock, or flagged."""

import asyncio
import io
import itertools
from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from counted_work import Box, fake_clock, takes, timed, work

from steadybench import function_case
from steadybench.measure import lazy
from steadybench.measure.case import DOUBTS

pytestmark = pytest.mark.usefixtures(fake_clock.__name__)


async def awaited():
    await asyncio.sleep(0)
    return work(3, 5)


def generated():
    yield from map(work, [1, 1, 1], "abc")


async def streamed():
    for letter in generated():
        yield letter


class Promise(Future):
    def result(self):
        return work(3, 5)


@pytest.mark.parametrize(
    ("function", "values", "ms"),
    [
        (awaited, 5, 3),
        (generated, list("abc"), 3),
        (streamed, list("abc"), 3),
        (Promise, 5, 3),
        (lambda: zip(generated(), "xyz", strict=True), [("a", "x"), ("b", "y"), ("c", "z")], 3),
        (lambda: itertools.groupby(generated(), "a".__eq__), [(True, ["a"]), (False, ["b", "c"])], 3),
        (lambda: {"a": (0, generated()), "b": [awaited()]}, {"a": (0, list("abc")), "b": [5]}, 6),
        (lambda: Box(generated()), Box(list("abc")), 3),
        (lambda: SimpleNamespace(rows=generated()), SimpleNamespace(rows=list("abc")), 3),
        (lambda: {Promise()}, [5], 3),
        (lambda: type("Chunks", (map,), {"read": None})(str, generated()), list("abc"), 3),
        (lambda: (awaited() for _ in "ab"), [5, 5], 6),
    ],
)
def test_lazy_results_are_finished_on_the_clock_and_checked(function, values, ms):
    result = timed(function_case(function, reference=lambda: values))
    assert takes(ms, result) and result.checked and "the time includes" in result.notes
    assert timed(function_case(lambda: values, reference=function)).status == "ok"
    assert timed(function_case(function, reference=lambda: 4)).status == "wrong"


def test_a_coroutine_is_timed_from_inside_a_running_loop():
    async def notebook():
        return timed(function_case(lambda: asyncio.sleep(0, 5), reference=lambda: 5))

    assert asyncio.run(notebook()).checked


def test_a_handle_is_not_consumed_and_an_endless_iterator_is_an_error(monkeypatch):
    handle = io.StringIO("a\nb")
    assert (timed(function_case(lambda: handle)).notes, handle.tell()) == ("", 0)
    monkeypatch.setattr(lazy, "MAX_ITEMS", 1000)
    assert "seems endless" in timed(function_case(itertools.count)).notes


def test_work_that_cannot_be_finished_is_flagged():
    result = timed(function_case(type("LazyFrame", (), {})))
    assert result.details[DOUBTS] == "unfinished" and "LazyFrame" in result.notes
