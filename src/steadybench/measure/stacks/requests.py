"""What a worker does in a profiled pass. It serves one point, and each public function answers a `Worker.call`."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from steadybench.errors import SkipCase
from steadybench.measure.case import Sampling
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.sampler import warm_up
from steadybench.measure.stacks.frames import Frames
from steadybench.measure.stacks.profilers import BY_FRAMEWORK, Profiler, Python
from steadybench.measure.stacks.survey import Survey, instruction_units, naming_modules, survey
from steadybench.measure.suite import Json
from steadybench.measure.turns import NO_REWARM_ABOVE_S, WARMUP_S
from steadybench.measure.worker import Session
from steadybench.traces.stacks import Frame

TURN_S = 0.004  # a quicker call is repeated
MAX_TURN_CALLS, MAX_TRACED_CALLS = 2000, 10
MAX_TRACED_TURNS = 12  # reading a trace takes several times as long as making it
SURVEY_S = 0.02
PLAIN_READINGS = 3  # before and after a profiler that stays on
# With more Python calls than this in one call, a trace would be huge, and the time is Python's in any case.
MAX_TRACED_PYTHON_CALLS = 100_000
MAX_TRACED_IN_ALL = 300_000


@dataclass
class _Pass:
    ready: ReadyPoint
    profiler: Profiler
    survey: Survey
    instructions: dict[Frame | None, float] | None
    calls: int  # in a turn
    plain_s: list[float]  # of a call without the profiler
    turns: int = 0


def _call(
    ready: ReadyPoint, count: int, within: Callable[[], contextlib.AbstractContextManager[Any]]
) -> None:
    """Renewing the inputs stays outside, as it stays off the clock."""
    if not ready.inputs.renews:
        with within():
            for _ in range(count):
                _enter(ready.call)
        return
    assert isinstance(ready.call, partial)
    for _ in range(count):
        ready.inputs.refresh()
        with within():
            _enter(ready.call.args[0])
    ready.inputs.tidy()


def _enter(call: Callable[[], Any]) -> None:
    """A frame for cProfile to charge, should the case be a C function."""
    call()


def _uses(found: Survey, package: str) -> bool:
    return any(f"{os.sep}{package}{os.sep}" in code.co_filename for code in found.codes)


def _framework(ready: ReadyPoint, found: Survey) -> str | None:
    """A case may well return a plain number. A call of a jitted function leaves no sign in Python."""
    if found.all_calls > MAX_TRACED_PYTHON_CALLS:
        return None
    if ready.framework or not ready.case.watched:
        return ready.framework
    if "torch" in sys.modules and _uses(found, "torch"):
        return "torch"
    return "jax" if "jax" in sys.modules and sys.modules["jax"].live_arrays() else None


def _plain_seconds(ready: ReadyPoint, calls: int) -> list[float]:
    """After a call to warm up, unless that is slow."""
    first_s = ready.timer(calls) / calls
    if first_s > NO_REWARM_ABOVE_S:
        return [first_s]
    return [ready.timer(calls) / calls for _ in range(PLAIN_READINGS)]


def begin(session: Session, point: Json) -> dict[str, Any]:
    """Set the point up, check it and warm it up. Returns how many turns there may be."""
    ready = session.ready(point)
    if ready.case.timer is not None:
        raise SkipCase("it is timed outside Python, as native code is, so no profiler here can see into it")
    warm_up(ready.timer, ready.case.sampling or Sampling(warmup_s=WARMUP_S))
    plain_s = [float(ready.timer(1))]
    calls, surveyed = (max(1, min(MAX_TURN_CALLS, int(span_s / plain_s[0]))) for span_s in (TURN_S, SURVEY_S))
    frames, run = Frames(ready.case.watched), partial(_call, ready, surveyed)
    found = survey(run, surveyed, frames)
    framework = _framework(ready, found)
    kind = BY_FRAMEWORK.get(framework, Python)
    if framework == "torch":
        _call(ready, 1, partial(naming_modules, found.modules))
    # torch's compiler would set about the function that counts.
    instructions = {} if _uses(found, "_dynamo") else instruction_units(run, surveyed, frames)
    # A case that limits its samples may leak memory with each call. A turn spends three samples' calls.
    limits = ready.case.sampling or Sampling()
    calls, max_turns = limits.calls_per_sample or calls, (limits.repeats or limits.max_samples) // 3
    if kind.stays_on:
        calls = min(calls, MAX_TRACED_CALLS)
        max_turns = min(
            max_turns, MAX_TRACED_TURNS, int(MAX_TRACED_IN_ALL / (2 * calls * max(found.all_calls, 1)))
        )
        plain_s = _plain_seconds(ready, calls)
    profiler = kind(frames, found, ready.device)
    session.state["profiled"] = _Pass(ready, profiler, found, instructions, calls, plain_s)
    return {"max_turns": max_turns}


def take_turn(session: Session) -> None:
    own: _Pass = session.state["profiled"]
    ready, calls = own.ready, own.calls
    if median(own.plain_s) < NO_REWARM_ABOVE_S:
        ready.timer(calls)
    if not own.profiler.stays_on:
        own.plain_s.append(ready.timer(calls) / calls)
    _call(ready, calls, partial(own.profiler.recording, own.turns))
    own.turns += 1


def finish(session: Session) -> dict[str, Any]:
    """The fields of `explain.profile.Profile`, with each mapping as a list. It times a few calls more."""
    own: _Pass = session.state["profiled"]
    turns, toll = own.profiler.finish(own.calls * own.turns)
    own.plain_s += _plain_seconds(own.ready, own.calls) if own.profiler.stays_on else []
    stacks = list(dict.fromkeys(stack for turn in turns for stack in turn))
    units: dict[Frame | None, float] = defaultdict(float, toll)
    for frame, count in (own.instructions or {}).items():
        units[frame] += count
    return {
        "profiler": own.profiler.name,
        "stacks": stacks,
        "turns_ms": [[turn.get(stack, 0.0) / own.calls * 1e3 for stack in stacks] for turn in turns],
        "plain_ms": median(own.plain_s) * 1e3,
        "units": None if own.instructions is None else list(units.items()),
        "calls": list(own.survey.calls.items()),
    }
