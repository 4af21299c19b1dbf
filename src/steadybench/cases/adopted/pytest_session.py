"""A session of pytest that can be held inside a test, where it calls `benchmark`.

It runs in a greenlet. That is the harness's own thread, so a connection, `torch.no_grad` or anything else that a
test binds to its thread holds for the timed calls.
"""

import linecache
import shutil
import sys
import tempfile
import traceback
import uuid
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
from greenlet import getcurrent, greenlet

from steadybench.cases.adopted.pytest_fixture import BenchmarkFixture, Use, stand_in_for_the_package
from steadybench.cases.adopted.pytest_options import Options, arguments
from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.files.bundle import is_local
from steadybench.measure.source_only import import_local_modules_from_source
from steadybench.records.sound import text


class _Abandoned(BaseException):
    """Unwinds a test that is not to go on."""


def _abandon() -> None:
    raise _Abandoned


def _failed_assertion(error: BaseException) -> str:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_local(Path(each.filename))]
    frames = [each for each in frames if Path(each.filename).is_file()]
    places = [
        f"{Path(each.filename).name}, line {each.lineno}: {linecache.getline(each.filename, each.lineno or 0).strip()}"
        for each in frames[-1:]
    ]
    return f"the test fails at {': '.join(filter(None, [*places, text(error, 300)]))}"


class PytestSession:
    """Collects one file's tests as it is made. Its methods that begin with `pytest_` make it a plug-in."""

    def __init__(self, path: Path) -> None:
        self.path, self.items = path, list[Any]()
        self.fixture: BenchmarkFixture | None = None  # the latest test's
        self._scratch = Path(tempfile.gettempdir(), f"steadybench-pytest-{uuid.uuid4().hex}")
        self.module: Any = None
        self._session: Any = None
        self._error: BaseException | None = None
        self._after_body: Callable[[], None] | None = None
        self._is_held, self._context = False, None
        import_local_modules_from_source()
        stand_in_for_the_package()
        self._greenlet = greenlet(lambda: pytest.main(arguments(path, self._scratch), [Options(path), self]))
        writes, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            status = self._greenlet.switch()
        finally:
            sys.dont_write_bytecode = writes
        self._raise_error()
        if self._greenlet.dead:
            raise BenchmarkError(f"pytest ended with status {int(status)} before it ran a test")

    def start(self, item: Any) -> Use:
        """Set a test up and run it as far as its use of `benchmark`. Raises if it does not get there."""
        self.abandon()
        self._scratch.mkdir(0o700, exist_ok=True)
        use = self._switch(item)
        self._raise_error()
        if use is None:
            raise SkipCase("the test takes `benchmark` but does not call it")
        return use

    def finish(self, call: Callable[[], Any], after_body: Callable[[], None] | None = None) -> None:
        """The held test goes on with `call()` as its result, and is torn down. Raises if it does not pass."""
        self._after_body = after_body
        self._switch(call)
        self._raise_error()

    def abandon(self) -> None:
        if self._is_held:
            self._switch(_abandon)
            self._error = None

    def tear_down(self) -> None:
        """The fixtures of every scope."""
        self.abandon()
        try:
            self._session._setupstate.teardown_exact(None)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _switch(self, message: Any) -> Use | None:
        if self._is_held:
            getcurrent().gr_context = self._context
        answer = None if self._greenlet.dead else self._greenlet.switch(message)
        self._is_held = isinstance(answer, Use)
        if self._greenlet.dead:
            raise BenchmarkError(f"{self.path.name}: a test has ended pytest's session.")
        if self._is_held:  # context variables, such as NumPy's `errstate`, belong to a greenlet
            self._context, getcurrent().gr_context = getcurrent().gr_context, self._greenlet.gr_context
        return answer

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _hand_over(self, use: Use) -> Any:
        if getcurrent() is not self._greenlet:
            raise SkipCase("the test calls `benchmark` from another thread or greenlet")
        return self._greenlet.parent.switch(use)()

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        self.fixture = BenchmarkFixture(request.node, self._hand_over)
        return self.fixture

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except BaseException as error:
            self._note_cause(getattr(error, "cause", error))  # of a conftest.py that cannot be imported
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except Exception as error:
            self._note_cause(error)
            raise

    def pytest_internalerror(self, excinfo: Any) -> None:
        self._note_cause(excinfo.value)

    def pytest_exception_interact(self, call: Any) -> None:
        if call.when == "collect":
            self._note_cause(call.excinfo.value.__cause__ or call.excinfo.value)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            self._note_cause(SkipCase(str(report.longrepr[-1]).removeprefix("Skipped: ")))

    def _note_cause(self, error: BaseException) -> None:
        if isinstance(error, pytest.skip.Exception):
            error = SkipCase(str(error))
        self._error = self._error or (error if isinstance(error, Exception) else RuntimeError(repr(error)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        """It never ends, so nothing is reported or stored."""
        self._session, self.module = (
            session,
            next((item.module for item in session.items if hasattr(item, "module")), None),
        )
        self.items = [item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())]
        while True:
            item = self._greenlet.parent.switch(None)
            try:
                session._setupstate.teardown_exact(item)
                # As if another test of its class or module came next, so that their fixtures stay.
                item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            except (Exception, KeyboardInterrupt) as error:
                self._note_cause(error)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except _Abandoned:
            return None
        finally:
            after, self._after_body = self._after_body, None
            if after is not None:
                after()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        report = yield
        error = call.excinfo and call.excinfo.value
        if report.skipped and hasattr(report, "wasxfail"):
            self._note_cause(SkipCase(f"the test is expected to fail: {report.wasxfail}".removesuffix(": ")))
        elif call.when == "call" and isinstance(error, AssertionError | pytest.fail.Exception):
            self._note_cause(WrongOutput(_failed_assertion(error)))
        elif isinstance(error, pytest.FixtureLookupError):
            self._note_cause(
                BenchmarkError(f"no fixture is named `{error.argname}`. Install the plug-in that has it.")
            )
        elif error is not None:
            self._note_cause(error)
        return report
