"""Something to time, and how long to sample it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

Params = Mapping[str, Any]
MODES = ("cold_op", "hot_op", "backward")
# The key of a result's details that holds flags for its row, and those flags.
DOUBTS, LESS_WORK, UNFINISHED = "harness_flags", "less_work", "unfinished"
# Called with (params, fixture, prepared, output).
Inspector = Callable[[Params, Any, Any, Any], Any]


@dataclass(frozen=True)
class Sampling:
    """When warm-up and sampling end. Both minimums are met whatever the budget."""

    budget_s: float = 0.3  # stop here even if the median is not yet stable
    min_samples: int = 5
    min_time_s: float = 0.1  # time to sample for even if it looks stable sooner
    max_samples: int = 200
    warmup_s: float = 0.25  # most time to spend waiting for steady readings
    warmup: int | None = None  # a fixed number of warm-up calls
    repeats: int | None = None  # a fixed number of samples
    calls_per_sample: int | None = None  # default: enough for the clock


@dataclass(frozen=True)
class BenchmarkCase:
    """`setup(params)` makes the fixture and `prepare(fixture)` the input of `run`.

    Mode `hot_op` times `run(prepared)`, `cold_op` times `run(prepare(fixture))`, and `backward` times
    `backward(prepare(fixture))`. The first call, which may compile, is timed apart, and its output goes to
    `check`, `metrics` and `details` before anything else is timed.
    """

    name: str
    group: str
    params: tuple[Params, ...]
    setup: Callable[[Any], Any]
    prepare: Callable[[Any], Any]
    run: Callable[[Any], Any]
    backward: Callable[[Any], Any] | None = None
    # Counts of work in one call. `flops` and `bytes` place the point on the roofline.
    metrics: Inspector | None = None
    units: Sequence[str] = ()  # the counts that get a `<name>_per_s`; empty means all
    modes: Sequence[str] | None = None
    # Fails by returning False, or by raising WrongOutput or AssertionError. NotImplemented: nothing to compare.
    check: Inspector | None = None
    # Further columns for the row. Its `note` joins the row's note, and a case that compiles or calls
    # during set-up reports that as `compile_ms` or `first_call_ms`.
    details: Inspector | None = None
    # Given the prepared input, returns a function from a number of calls to their total seconds.
    # It replaces the harness's clock, as for a loop in native code.
    timer: Callable[[Any], Callable[[int], float]] | None = None
    # Given the samples (seconds per call), returns further columns.
    statistics: Callable[[Sequence[float]], Mapping[str, Any]] | None = None
    sampling: Sampling | None = None
    framework: str | None = None  # "jax" or "torch"; default: told from the output
    # None: a call gets fresh inputs if the first one changed its own. True: always, from a new `setup`.
    # False: state is meant to carry on, so later calls are neither checked nor compared with the first.
    fresh_inputs: bool | None = None
    # A quicker `setup`, for inputs that are made anew for a call which is not checked.
    setup_again: Callable[[Any], Any] | None = None
    # Set for a user's case: lazy results are finished, inputs watched and a late call checked. A suite's own
    # cases know what their calls do, and some write in place by design.
    watched: bool = False
    # For a case with its own timer: called once calls have been timed, and raises WrongOutput.
    late_check: Callable[[], None] | None = None
    # With a `timer` on an accelerator: the same, for calls that are waited for only after the last.
    queued_timer: Callable[[int], float] | None = None
    # What a comparison of two sides takes for the first call's output, where that is not what `run` returns.
    compared: Inspector | None = None
    # A peak of memory that stands in for the worker's: another process's, or that of one call.
    peak_bytes: Callable[[], int | None] | None = None
    # For a case that exists only inside a block, as a test's does. A worker times the one that this gives, and
    # leaves the block after the point; an error then fails the point. It is told whether that point is the last.
    within: "Callable[[bool], AbstractContextManager[BenchmarkCase]] | None" = None
    # Of a call that came before the harness's first: its `FirstCall`.
    earlier_call: Any = None
    # In a file of cases, those with the same `variant_of` do the same work wherever their params agree, apart
    # from the `settings`: params, such as a tile size, that change only how it is done.
    variant_of: str | None = None
    settings: Sequence[str] = ()
    recipe: Any = None  # what `function_case` made it from

    def supported_modes(self) -> tuple[str, ...]:
        possible = MODES if self.backward is not None else MODES[:2]
        if self.modes is None:
            return possible
        declared = (self.modes,) if isinstance(self.modes, str) else self.modes
        return tuple(mode for mode in declared if mode in possible)
