"""The fresh process in which a subject is loaded and timed.

It answers one JSON line for each that it reads. A request names a function, which gets the session first. The reply
repeats the request's `id`.
"""

import contextlib
import ctypes
import faulthandler
import gc
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.files.bundle import is_local
from steadybench.measure import probes
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.device_memory import release_cached
from steadybench.measure.devices import Device
from steadybench.measure.driver import wait_if_in_use
from steadybench.measure.environment import libraries_on, software
from steadybench.measure.gpu_plugins import hide_from_cpu_worker
from steadybench.measure.harness import MAX_RETAKES, is_contended, sampling_for, time_point
from steadybench.measure.inspectors import with_sound_reports
from steadybench.measure.memory import release_freed_memory
from steadybench.measure.nvml import joules_per_call
from steadybench.measure.outcome import CLOSED_PIPE, outcome_of
from steadybench.measure.parent import Unforkable, require_sound_fork
from steadybench.measure.ready import COLD_READINGS, FINGERPRINT, ReadyPoint
from steadybench.measure.scratch import SCRATCH
from steadybench.measure.strays import flush_output, only_this_process
from steadybench.measure.suite import Json, Point, Subject, resolve
from steadybench.records.result import BenchmarkResult, plain

PR_SET_PDEATHSIG = 1
# The profiler's pass: long enough to average, short enough for a trace that opens quickly.
PROFILE_S = 0.2
MAX_PROFILED_CALLS = 50
BUSY_AFTER_POINTS = 2  # when so many in a row stay contended, taking rounds again is no use
DEAD_CONTEXT = "a fault left the GPU unusable for this process"
MAX_FAULT_CHARS = 130  # so that the line fits among a worker's last words
_IN_LIBRARY = re.compile(r"(.*/(?:site|dist)-packages)/(\w+)")


@contextlib.contextmanager
def _soundly_forked() -> Iterator[None]:
    """Even if the block fails, which may be the fork's doing."""
    try:
        yield
    finally:
        require_sound_fork()


@dataclass
class Session:
    subject: Subject
    device: Device
    make_case: Callable[[Point], BenchmarkCase] | None = None
    state: dict[str, Any] = field(default_factory=dict)  # for other modules' requests
    contended_in_a_row: int = 0  # points
    untimed: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # around set-ups
    held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # until the point ends

    def _case_for(self, point: Point) -> BenchmarkCase:
        assert self.make_case is not None
        case = self.make_case(point)
        is_last = all(
            (last.case, last.params) == (point.case, point.params) for last in self.subject.points[-1:]
        )
        return case if case.within is None else self.held.enter_context(case.within(is_last))

    def ready(self, point: Json, check: bool = True) -> ReadyPoint:
        self.held.close()
        self._release()
        wanted = Point(**point)
        how = {"cold_l2": self.subject.cold_l2, "timed": self.subject.timed}
        with _soundly_forked(), SCRATCH.jax_cache(), self.untimed():
            case, fingerprinted = with_sound_reports(self._case_for(wanted)), FINGERPRINT in wanted.columns
            ready = ReadyPoint(case, wanted.params, wanted.mode, self.device, check, fingerprinted, **how)
        if SCRATCH.folder and not SCRATCH.cold:  # they would be the times of a cache
            ready.result.readings = {
                name: value for name, value in ready.result.readings.items() if name not in COLD_READINGS
            }
        self._release()
        return ready

    def _release(self) -> None:
        release_freed_memory()
        release_cached(self.device)


def describe(session: Session) -> dict[str, Any]:
    """The software here, and a TPU's name, which only JAX knows."""
    tpu = session.device.jax().device_kind if session.device.kind == "tpu" else None
    return {"software": software(libraries_on(session.device, session.subject.libraries)), "tpu": tpu}


def load(session: Session) -> None:
    builder = resolve(session.subject.builder)
    gc.freeze()  # the libraries' objects are never garbage; this keeps each collection short
    with _soundly_forked(), session.untimed():
        session.make_case = builder(session.subject, session.device)
    gc.collect()
    gc.freeze()  # again, for the libraries that the builder imported


def probe(session: Session, settle: bool = True) -> dict[str, float]:
    return probes.probe(session.device, settle)


def measure(
    session: Session, point: Json, check: bool, warmup: int | None, repeats: int | None, trace: str | None
) -> dict[str, Any]:
    ready = session.ready(point, check)
    if not session.subject.timed:
        return ready.result.stored()
    retakes = MAX_RETAKES if session.contended_in_a_row < BUSY_AFTER_POINTS else 0
    result = time_point(ready, sampling_for(ready.case, warmup, repeats), retakes)
    session.contended_in_a_row = session.contended_in_a_row + 1 if is_contended(result) else 0
    stored = with_extras(session, ready, result, trace).stored()
    stored["details"] |= {FINGERPRINT: ready.fingerprint} if ready.fingerprint else {}  # of any size
    return stored


def with_extras(
    session: Session, ready: ReadyPoint, result: BenchmarkResult, trace: str | None
) -> BenchmarkResult:
    """The readings that take a pass of their own."""
    # What is done between the calls would count too.
    if session.device.kind == "cuda" and session.subject.energy and ready.is_back_to_back:
        joules = joules_per_call(ready.timer, result.calls_per_sample or 1, session.device.index)
        result.readings |= {"energy_j": joules} if joules else {}
    if session.subject.profile:
        _add_kernel_time(ready, result, Path(trace) if trace else None)
    return result


def require_no_import_from(session: Session, folder: str) -> dict[str, str]:
    """A revision that borrows code from the working tree would be compared with itself.

    So might one that has an installed copy, so it returns the folder of each top-level module that is installed.
    """
    installed = {}
    for name, module in list(sys.modules.items()):
        # vars(), because a lazy module would answer getattr by importing something.
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if not (isinstance(file, str) and Path(file).is_absolute()):
            continue
        if Path(file).resolve().is_relative_to(folder) and is_local(Path(file)):
            raise BenchmarkError(
                f"`{name}` was imported from the working tree ({file}), not from the revision. "
                "Commit it, or name its folder in PYTHONPATH."
            )
        if found := _IN_LIBRARY.match(file):
            installed[found[2]] = found[1]
    return installed


def _add_kernel_time(ready: ReadyPoint, result: BenchmarkResult, trace: Path | None) -> None:
    """A profiler that fails costs the kernel time, not the wall time."""
    from steadybench.measure.profiler import kernel_seconds

    assert result.median_ms is not None
    calls = max(1, min(MAX_PROFILED_CALLS, int(PROFILE_S * 1e3 / result.median_ms)))
    try:
        if ready.framework is None:
            raise BenchmarkError("only JAX and torch have a profiler")
        seconds = kernel_seconds(ready.call, calls, ready.framework, ready.device, trace)
    except BenchmarkError as error:
        result.notes = "; ".join(filter(None, [result.notes, f"no kernel time: {error}"]))
    else:
        result.readings["kernel_ms"] = seconds / calls * 1e3
        result.details |= {"trace": str(trace)} if trace else {}


def _die_with_parent() -> None:
    """Linux only. Elsewhere a worker ends when it next finds its pipe closed."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process pays


def _answer(session: Session, request: Json) -> dict[str, Any]:
    try:
        with only_this_process():
            return {"value": plain(resolve(request["function"])(session, **request["arguments"]))}
    except BaseException as error:
        if not isinstance(error, BenchmarkError | SkipCase | WrongOutput | Unforkable):
            with contextlib.suppress(Exception):  # a case may have closed the stream
                traceback.print_exc()
        return {"failure": outcome_of(error)}


def _leave_gpu_idle(session: Session, reply: Json) -> None:
    """Work that is left would run in another worker's turn. And after a kernel's fault, such as an illegal address,
    CUDA fails every call until the process ends. So it ends: the row is `crashed`, and the next gets a new worker."""
    try:
        wait_if_in_use(session.device.index)
    except (BenchmarkError, SkipCase, MemoryError) as error:
        first = reply.get("failure", {}).get("notes", "")[:MAX_FAULT_CHARS]
        cause = first if str(error) in first else "; ".join(filter(None, [first, str(error)]))
        flush_output()
        with contextlib.suppress(OSError):
            os.write(2, f"\n{DEAD_CONTEXT}: {cause}\n".encode())
        os._exit(1)


def _identities(*files: int) -> list[tuple[int, int]] | None:
    try:
        return [(found.st_dev, found.st_ino) for found in map(os.fstat, files)]
    except OSError:
        return None


def main() -> None:
    _die_with_parent()
    hide_from_cpu_worker()
    faulthandler.enable(all_threads=False)
    with open(int(sys.argv[1])) as requests, open(int(sys.argv[2]), "w", buffering=1) as replies:
        for pipe in (requests, replies):
            os.set_inheritable(pipe.fileno(), False)
        del sys.argv[1:]
        start = json.loads(requests.readline())
        session = Session(Subject.from_json(start["subject"]), replace(Device(**start["device"]), index=0))
        SCRATCH.folder, SCRATCH.cold = (
            Path(start["scratch"]) if start.get("scratch") else None,
            start.get("cold", True),
        )
        pipes = _identities(requests.fileno(), replies.fileno())
        for line in requests:
            request = json.loads(line)
            reply = _answer(session, request)
            if session.device.kind == "cuda":
                _leave_gpu_idle(session, reply)
            flush_output()
            if (
                _identities(requests.fileno(), replies.fileno()) != pipes
            ):  # they may be the user's files by now
                with contextlib.suppress(OSError):
                    os.write(2, f"\n{CLOSED_PIPE}\n".encode())
                os._exit(1)
            replies.write(json.dumps({"id": request.get("id"), **reply}) + "\n")
