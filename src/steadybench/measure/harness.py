"""Timing cases in this process."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.measure.case import MODES, BenchmarkCase, Params, Sampling
from steadybench.measure.device_memory import peak_of
from steadybench.measure.device_timers import queued_seconds
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.memory import PeakMemory, is_out_of_memory
from steadybench.measure.outcome import outcome_of
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.sampler import take_samples, warm_up
from steadybench.measure.shared_state import SharedState
from steadybench.measure.threads import CONTENDED_CORES, busiest_first, steered, threads_of, waited_s
from steadybench.records.result import BenchmarkResult, plain

Callback = Callable[..., object] | None
MIN_CPU_TIME_WINDOW_S = 0.05  # other threads' CPU time is counted in scheduler ticks
MIN_WAIT_WINDOW_S = 0.01  # a few of the scheduler's slices
MAX_RETAKES = 2
RETAKE_PAUSE_S = 0.25  # for a neighbour's burst to end


def sampling_for(case: BenchmarkCase, warmup: int | None, repeats: int | None) -> Sampling:
    if (warmup is not None and warmup < 0) or (repeats is not None and repeats < 1):
        raise BenchmarkError(f"warmup must be at least 0 and repeats at least 1, got {warmup} and {repeats}.")
    given: dict[str, Any] = {"warmup": warmup, "repeats": repeats}
    return replace(case.sampling or Sampling(), **{name: n for name, n in given.items() if n is not None})


def _warm_up_on_separate_cores(point: ReadyPoint, sampling: Sampling) -> tuple[int, int]:
    """A scheduler may leave a pool's threads on one core, where a pool that spins can take a hundred times as
    long. If they queued during the warm-up, deal them out over the cores, let them go, and warm up again."""
    before, start = threads_of(os.getpid()), perf_counter()
    made, calls = warm_up(point.timer, sampling)
    wall_s, after = perf_counter() - start, threads_of(os.getpid())
    busy = busiest_first(before, after)
    if len(busy) < 2 or waited_s(before, after) < CONTENDED_CORES * wall_s:
        return made, calls
    with steered(busy, sorted(os.sched_getaffinity(0))):
        point.timer(calls)
    made_again, calls_now = warm_up(point.timer, sampling)
    return made + calls + made_again, calls_now


@dataclass
class Usage:
    """What a point's samples took, in seconds."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    waited_s: float | None = None  # by its threads, for a core

    def cores_awaited(self, cores: int) -> float:
        """No more than it left unused: threads that queue behind each other have lost nothing to anyone."""
        return max(0.0, min(self.waited_s or 0.0, cores * self.wall_s - self.cpu_s) / self.wall_s)


def is_contended(result: BenchmarkResult) -> bool:
    return result.readings.get("cores_awaited", 0) > CONTENDED_CORES


def _sampled(point: ReadyPoint, sampling: Sampling) -> tuple[list[float], Usage]:
    point.result.warmup, calls = _warm_up_on_separate_cores(point, sampling)
    threads = threads_of(os.getpid())
    wall_start, cpu_start = perf_counter(), process_time()
    samples = take_samples(point.timer, calls, sampling)
    usage = Usage(cpu_s=process_time() - cpu_start, wall_s=perf_counter() - wall_start)
    usage.waited_s = waited_s(threads, threads_of(os.getpid())) if threads else None
    point.result.calls_per_sample = calls
    return samples, usage


def time_point(point: ReadyPoint, sampling: Sampling, retakes: int = 0) -> BenchmarkResult:
    """Warm up, sample, and review the later calls.

    While sampling was contended it is done again, and the calmest stands. A fixed number of samples is taken once.
    """
    try:
        point.keep_last_output()
        best = _calmest(point, sampling, retakes)
        add_device_peak(best, device_peak(point))
        add_queued_time(point, best)
        point.review(best, median(best.samples_ms) / 1e3)
        return best
    finally:
        point.close()


def _calmest(point: ReadyPoint, sampling: Sampling, retakes: int) -> BenchmarkResult:
    peak = PeakMemory()
    best = with_samples(point, *_sampled(point, sampling), peak)
    for _ in range(retakes if sampling.repeats is None else 0):
        if is_contended(best):
            sleep(RETAKE_PAUSE_S)
            again = with_samples(point, *_sampled(point, sampling), peak)
            best = min(best, again, key=lambda result: result.readings.get("cores_awaited", 0))
    return best


def host_peak(point: ReadyPoint, peak: PeakMemory) -> int | None:
    """Without the copies from which the point's arrays are restored."""
    if point.case.peak_bytes is not None:
        return point.case.peak_bytes()
    size = peak.host()
    return size and size - point.inputs.held_bytes


def _unless_out_of_memory(read: Callable[[], Any]) -> Any:
    """For a further pass that needs more memory than the timed calls did, and must not cost them their time."""
    try:
        return read()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return None


def add_queued_time(point: ReadyPoint, result: BenchmarkResult) -> None:
    timer, latency_s = point.queued, median(result.samples_ms) / 1e3
    if timer and (seconds := _unless_out_of_memory(lambda: queued_seconds(timer, latency_s))):
        result.readings["queued_ms"] = seconds * 1e3
        if isinstance(flops := result.workload.get("flops"), int | float) and flops:
            result.readings["queued_gflops_per_s"] = flops / seconds / 1e9


def device_peak(point: ReadyPoint) -> int | None:
    """From a further call, so that nothing before it counts."""
    if point.device.kind == "cpu":
        return None
    return _unless_out_of_memory(lambda: peak_of(point.one_call, point.device, point.framework))


def add_device_peak(result: BenchmarkResult, size: int | None) -> None:
    if size is not None:
        result.readings |= dict.fromkeys(("peak_memory_mb", "peak_device_mb"), size / 1e6)
        result.workload["memory_mb"] = size / 2**20


def with_samples(
    point: ReadyPoint, samples: Sequence[float], usage: Usage, peak: PeakMemory
) -> BenchmarkResult:
    own = point.result
    result = replace(own, readings=dict(own.readings), workload=dict(own.workload), details=dict(own.details))
    result.samples_ms = [float(f"{seconds * 1e3:.12g}") for seconds in samples]
    result.repeats = len(samples)
    if usage.wall_s >= MIN_CPU_TIME_WINDOW_S:
        result.readings["cores_used"] = round(usage.cpu_s / usage.wall_s, 2)
    if usage.waited_s is not None and usage.wall_s >= MIN_WAIT_WINDOW_S:
        result.readings["cores_awaited"] = round(usage.cores_awaited(available_cores()), 2)
    host = host_peak(point, peak)
    on_device = host if point.device.kind == "cpu" else None
    peaks = {"peak_memory_mb": on_device, "peak_host_mb": host}
    result.readings |= {name: size / 1e6 for name, size in peaks.items() if size is not None}
    result.workload["memory_mb"] = on_device and on_device / 2**20
    if point.case.statistics is not None:
        result.details |= plain(point.case.statistics(samples))
    return result


def _require_mode(mode: str) -> None:
    if mode not in MODES:
        raise BenchmarkError(f"unknown mode {mode!r}. Use one of {', '.join(MODES)}.")


def _failed(case: BenchmarkCase, params: Params, mode: str, device: Any, error: Exception) -> BenchmarkResult:
    return BenchmarkResult(
        case.name, case.group, mode, Device.named(device).name, plain(params), **outcome_of(error)
    )


def run_case(
    case: BenchmarkCase,
    params: Params,
    *,
    mode: str = "hot_op",
    device: Any = "cpu",
    warmup: int | None = None,
    repeats: int | None = None,
    cold_l2: bool = False,
) -> BenchmarkResult | None:
    """Time one point; None if the case lacks the mode. Without `warmup` or `repeats`, go on until steady.

    A skip or a failed check is a result with that status and no time. Other exceptions pass through.
    """
    _require_mode(mode)
    if mode not in case.supported_modes():
        return None
    sampling = sampling_for(case, warmup, repeats)
    try:
        point = ReadyPoint(replace(case, watched=True), params, mode, Device.named(device), cold_l2=cold_l2)
        return time_point(point, sampling)
    except (SkipCase, WrongOutput) as error:
        return _failed(case, params, mode, device, error)


def run_cases(
    cases: Iterable[BenchmarkCase],
    *,
    modes: Sequence[str] = ("hot_op",),
    device: Any = "cpu",
    warmup: int | None = None,
    repeats: int | None = None,
    include: str | Collection[str] | None = None,
    keep_going: bool = True,
    on_start: Callback = None,
    on_result: Callback = None,
    on_skip: Callback = None,
    on_error: Callback = None,
) -> list[BenchmarkResult]:
    """Time every point of the cases whose name contains `include`, in each of `modes` that they have.

    `on_start` is followed by exactly one of the other callbacks. Skips and failures are results too; without
    `keep_going`, the first failure is raised instead.
    """
    modes = [modes] if isinstance(modes, str) else modes
    for mode in modes:
        _require_mode(mode)
    parts = [""] if include is None else [include] if isinstance(include, str) else include
    points = [
        (case, params, mode, sampling_for(case, warmup, repeats))
        for case in cases
        if any(part in case.name for part in parts)
        for params in case.params
        for mode in modes
        if mode in case.supported_modes()
    ]
    declared = Device.named(device)
    results, shared = [], SharedState()
    for case, params, mode, sampling in points:
        where = (case, params, mode, device)
        _notify(on_start, *where)
        try:
            with shared.kept():
                result = time_point(ReadyPoint(replace(case, watched=True), params, mode, declared), sampling)
        except SkipCase as error:
            result = _failed(*where, error)
            _notify(on_skip, *where)
        except Exception as error:
            result = _failed(*where, error)
            _notify(on_error, *where, error)
            if not keep_going:
                raise
        else:
            _notify(on_result, result, *where)
        results.append(result)
    return results


def _notify(callback: Callback, *arguments: Any) -> None:
    if callback is not None:
        callback(*arguments)
