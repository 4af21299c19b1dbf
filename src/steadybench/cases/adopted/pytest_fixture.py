"""The `benchmark` fixture that a test gets."""

import importlib.util
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from steadybench.cases.adopted.calls import Call
from steadybench.errors import BenchmarkError, SkipCase


class Use:
    """What a test asked to have timed. `rounds` is None unless it used `pedantic`."""

    def __init__(
        self,
        call: Call,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int | None = None,
        iterations: int = 1,
    ) -> None:
        self.call, self.rounds, self.iterations = call, rounds, iterations
        self._setup, self._teardown = setup, teardown
        self._open: Call | None = None

    @property
    def renews(self) -> bool:
        return bool(self._setup or self._teardown)

    def next_round(self) -> Call:
        self.end_round()
        call = self.call
        if made := self._setup and self._setup():
            if call.args or call.kwargs:
                raise TypeError(
                    "`pedantic` takes arguments from `setup` or from `args` and `kwargs`, not both"
                )
            args, kwargs = made
            call = Call(call.function, args, kwargs, call.file)
        self._open = call
        return call

    def end_round(self) -> None:
        call, self._open = self._open, None
        if call and self._teardown:
            self._teardown(*call.args, **call.kwargs)

    def play(self, rounds: int = 1, iterations: int = 1) -> Any:
        """Untimed. Returns the last call's result."""
        result = None
        for _ in range(rounds):
            make = self.next_round().make
            for _ in range(iterations):
                result = make()
            self.end_round()
        return result


class Stats:
    """Enough for a test that reads `benchmark.stats`: those of the one call whose result it gets."""

    def __init__(self, seconds: float) -> None:
        self.data = self.sorted_data = [seconds]
        self.min = self.max = self.mean = self.median = self.total = self.q1 = self.q3 = seconds
        self.stddev = self.iqr = 0.0
        self.rounds = self.iterations = 1
        self.ops = 1 / seconds
        self.stats = self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return getattr(self, name, default)


class BenchmarkFixture:
    """`hand_over(use)` returns when the test is to go on, with the call's result."""

    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, item: Any, hand_over: Callable[[Use], Any]) -> None:
        self.name, self.fullname, self._file = item.name, item.nodeid, str(item.path)
        callspec = getattr(item, "callspec", None)
        self.param, self.params = getattr(callspec, "id", None), getattr(callspec, "params", None)
        self.group = marked(item).get("group")
        self.extra_info: dict[str, Any] = {}
        self.seconds: float | None = None  # of the call, once it is made
        self._hand_over, self._is_used = hand_over, False
        self._before_stats: dict[str, Any] | None = None

    def __call__(self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._use(Use(Call(function_to_benchmark, args, kwargs, self._file)))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if min(rounds, iterations, warmup_rounds + 1) < 1 or (setup and iterations > 1):
            raise ValueError(
                "`pedantic` needs at least 1 round and 1 iteration, and with `setup` only 1 iteration"
            )
        call = Call(target, args, kwargs, self._file)
        return self._use(Use(call, setup, teardown, warmup_rounds + rounds, iterations))

    def _use(self, use: Use) -> Any:
        if self._is_used:
            raise BenchmarkError(f"{self.name} uses `benchmark` twice. Make a test of each use.")
        self._is_used = True
        return self._hand_over(use)

    def weave(self, *_: Any, **__: Any) -> None:
        raise SkipCase("`benchmark.weave` is not supported. Call `benchmark(function)` instead")

    patch = weave

    @property
    def stats(self) -> Stats | None:
        if self.seconds and self._before_stats is None:
            self._before_stats = dict(self.extra_info)
        return Stats(self.seconds) if self.seconds else None

    @property
    def info(self) -> dict[str, Any]:
        """`extra_info`, without what may have been worked out from the time of one cold call."""
        return dict(self.extra_info if self._before_stats is None else self._before_stats)


def marked(item: Any) -> Mapping[str, Any]:
    """The options of its `benchmark` marker."""
    marker = item.get_closest_marker("benchmark")
    return marker.kwargs if marker else {}


def stand_in_for_the_package() -> None:
    """Tests import it for an annotation, or to see whether they can run."""
    if importlib.util.find_spec("pytest_benchmark") is None:
        package = sys.modules["pytest_benchmark"] = ModuleType("pytest_benchmark")
        for name in ("fixture", "plugin"):
            module = sys.modules[f"pytest_benchmark.{name}"] = ModuleType(f"pytest_benchmark.{name}")
            vars(module)["BenchmarkFixture"], vars(package)[name] = BenchmarkFixture, module
