"""A test that uses the `benchmark` fixture, as a point.

It runs twice. First it runs through, as the check. Then it is held where it calls `benchmark` while the harness
times that call, and goes on with a late call's result.
"""

import contextlib
import gc
import reprlib
from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import Any

from steadybench.cases.adopted.assertions import Assertions
from steadybench.cases.adopted.calls import Call, Rehearsal, timed_case
from steadybench.cases.adopted.listed import Adopted, listed
from steadybench.cases.adopted.pytest_fixture import BenchmarkFixture, Use, marked
from steadybench.cases.adopted.pytest_session import PytestSession
from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure.case import BenchmarkCase, Params

MAX_SHOWN_CHARACTERS = 40  # of a parameter's text


def cases_in(session: PytestSession) -> Iterator[Adopted]:
    for item in session.items:
        yield listed(_name(item), _group(item), _params(item), partial(_within, session, item))


def _name(item: Any) -> str:
    classes = [node.name for node in item.listchain() if type(node).__name__ in ("Class", "UnitTestCase")]
    return "::".join([*classes, getattr(item, "originalname", item.name)])


def _group(item: Any) -> str:
    return str(marked(item).get("group") or "")


def _reads_well(value: Any) -> bool:
    return (
        len(value) <= MAX_SHOWN_CHARACTERS
        if isinstance(value, str)
        else isinstance(value, int | float | None)
    )


def _params(item: Any) -> Params:
    """The values that read well, and pytest's id too if they do not say as much."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return {}
    values = {name: getattr(value, "__name__", value) for name, value in callspec.params.items()}
    plain = {name: value for name, value in values.items() if _reads_well(value)}
    spelt = "-".join(map(str, plain.values()))
    is_enough = len(plain) == len(values) and sorted(spelt) == sorted(callspec.id)
    return plain if is_enough else plain | {"test_id" if "id" in plain else "id": callspec.id}


class _Check:
    """One run of a test from start to end. It raises unless the test passes."""

    def __init__(self, session: PytestSession, item: Any, every_round: bool = False) -> None:
        self._use, self._every_round = session.start(item), every_round
        assert session.fixture is not None
        self._fixture: BenchmarkFixture = session.fixture
        self._assertions = Assertions(self._use.call.function, str(item.path))
        self.is_pedantic, self.renews = self._use.rounds is not None, self._use.renews
        self.calls = (self._use.rounds or 0) * self._use.iterations
        self.rehearsal: Rehearsal | None = None
        self._returned: str | None = None
        self._session = session

    def run(self) -> "_Check":
        try:
            self._session.finish(self._call, self._after_body)
        except WrongOutput as error:
            raise WrongOutput(f"{error}{self._returned or ''}") from error
        finally:
            del self._use
        if self._returned is None:
            raise SkipCase("the benchmarked call raises, so it has no time")
        self.checked, self.group, self.info = self._assertions.found, self._fixture.group, self._fixture.info
        return self

    def _call(self) -> Any:
        use = self._use
        call = use.next_round()
        self.rehearsal, start = Rehearsal(call), perf_counter()
        result = self.rehearsal.run(call.make)
        self._fixture.seconds = self.rehearsal.seconds or perf_counter() - start
        for _ in range(use.iterations - 1 if self._every_round else 0):
            result = call.make()
        use.end_round()
        if self._every_round and use.rounds:
            result = use.play(use.rounds - 1, use.iterations) if use.rounds > 1 else result
            result = call.make() if use.iterations > 1 else result  # pytest-benchmark makes this one too
        self._returned = "" if result is None else f"; the call returned {_shown(result)}"
        self._assertions.start()
        return result

    def _after_body(self) -> None:
        self._assertions.stop()
        if self.rehearsal and not self.renews and not self.carries_on:
            self.rehearsal.undo()

    @property
    def carries_on(self) -> bool:
        return self._fixture.extra_info.get("fresh_inputs") is False


def _shown(value: Any) -> str:
    """A library's `repr` may be slow, or may compute something."""
    is_plain = isinstance(value, str | bytes | int | float | list | tuple | dict | set)
    with contextlib.suppress(Exception):
        if is_plain and (not isinstance(value, list | tuple | dict | set) or len(value) < 1000):
            return reprlib.repr(value)
    return f"a {type(value).__name__}"


def _checked(session: PytestSession, item: Any) -> _Check:
    check = _Check(session, item)
    try:
        return check.run()
    except WrongOutput:
        if check.calls < 2:
            raise
    return _Check(session, item, every_round=True).run()  # it may count the calls that it asked for


class _Held:
    """A test that waits in `benchmark`."""

    def __init__(self, session: PytestSession, item: Any, check: _Check, anew: bool) -> None:
        assert check.rehearsal is not None
        self._session, self._item, self._anew = session, item, anew
        self._spends, self._starts = bool(check.rehearsal.spent) and not (check.renews or check.carries_on), 0
        self._undoes = check.rehearsal.changes_inputs and not (check.renews or check.carries_on)
        self._use: Use | None = None

    def set_up(self) -> Call:
        if self._use is None or self._anew or not self._use.renews:
            self._start()
        assert self._use is not None
        return self._use.next_round()

    def _start(self) -> None:
        if self._use is not None:
            self._use.end_round()
        self._use = None
        if self._spends:  # it may be a fixture of any scope
            self._session.tear_down()
        self._use = self._session.start(self._item)
        self._starts += 1

    def finish(self, counts: bool) -> None:
        """With a late call's result. The test is only held to it if that `counts`."""
        if self._starts > 1 and counts:  # the last call has had these inputs
            self._start()
        use, fixture = self._use, self._session.fixture
        assert use is not None and fixture is not None

        late: list[Rehearsal] = []

        def late_call() -> Any:
            call, start = use.next_round(), perf_counter()
            if self._undoes:
                late.append(Rehearsal(call))
            result = late[0].run(call.make) if late else call.make()
            fixture.seconds = perf_counter() - start
            use.end_round()
            return result

        try:
            if self._starts == 1 or counts:
                self._session.finish(late_call, lambda: late[0].undo() if late else None)
        except WrongOutput as error:
            if counts:
                raise WrongOutput(f"the first call was right, but after a later one {error}") from error
        except Exception:
            if counts:
                raise
        finally:
            if self._spends:  # the next point must not get what is left of it
                self._session.tear_down()


@contextlib.contextmanager
def _within(session: PytestSession, item: Any, is_last: bool) -> Iterator[BenchmarkCase]:
    with contextlib.ExitStack() as stack:
        stack.callback(session.tear_down if is_last else session.abandon)
        check = _checked(session, item)
        assert check.rehearsal is not None
        asked = check.info.pop("fresh_inputs", None)
        # With one round and no `setup`, the test may not bear a second call.
        anew = asked is True or (asked is None and check.calls == 1 and not check.renews)
        fresh = True if anew or check.renews else False if check.carries_on else None
        details = {f"info_{key}": value for key, value in check.info.items()}
        if check.group and not _group(item):
            details["group"] = str(check.group)
        if fresh is None and check.rehearsal.unseen:
            details["note"] = check.rehearsal.unseen_note
        held = _Held(session, item, check, anew)
        case = timed_case(
            _name(item),
            str(check.group or ""),
            check.rehearsal,
            held.set_up,
            fresh_inputs=fresh,
            own_renewal=check.renews,
            checked=check.checked,
            details=details,
        )
        if marked(item).get("disable_gc") and gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield case
        held.finish(counts=check.checked and not (check.is_pedantic or check.carries_on))
