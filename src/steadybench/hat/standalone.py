"""One round of one package outside the workflow, through the same workers, in hatlib's terms."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadybench.errors import SkipCase
from steadybench.files.hashing import FileMemo
from steadybench.hat.package import Package
from steadybench.hat.statistics import NAMES, NO_ROBUST_MEAN
from steadybench.hat.suite import SUITE, missing_source, package_subject, require_used
from steadybench.hat.values import describe
from steadybench.measure.devices import Device
from steadybench.measure.driver import Driver
from steadybench.measure.suite import Subject
from steadybench.records.result import BenchmarkResult
from steadybench.runner.command import measure_now
from steadybench.runner.crew import DEFAULT_TIMEOUT_S

# With this many, a batch can stay at hatlib's length for all but the shortest functions.
MAX_BATCHES = 20_000
# Restoring overwritten inputs is untimed, and can take several times as long as the calls.
TIMEOUT_PER_TIMED_SECOND = 10


@dataclass
class Result:
    """hatlib's record, then what it lacks. The five times are per call, and None unless `status` is `ok`."""

    function_name: str
    mean: float | None = None
    median_of_means: float | None = None
    mean_of_small_means: float | None = None
    robust_mean: float | None = None
    min_of_means: float | None = None
    unit: str = "s"
    status: str = "ok"
    sizes: str = ""
    timer: str = ""
    checked: bool = False
    note: str = ""
    batch_means: list[float] = field(default_factory=list, repr=False)

    def __getitem__(self, name: str) -> Any:
        """Early hatlib returned dicts."""
        return vars(self)[name]

    def in_milliseconds(self) -> "Result":
        if self.unit == "ms":
            return self
        times: dict[str, Any] = {n: self[n] * 1e3 for n in NAMES if self[n] not in (None, NO_ROBUST_MEAN)}
        return replace(self, unit="ms", batch_means=[mean * 1e3 for mean in self.batch_means], **times)


def measure(
    package: Package,
    section: Mapping[str, Any],
    gpu_id: int,
    timeout_s: float | None,
    verbose: bool,
    results: Path | None = None,
) -> Iterator[Result]:
    """A result in seconds for each function and choice of sizes, as it finishes. Host functions come first."""
    require_used(section, [package])  # before the first result is asked for
    timeout_s = timeout_s or DEFAULT_TIMEOUT_S + TIMEOUT_PER_TIMED_SECOND * section["min_time_s"]
    return (
        as_hatlib(_shown(point.result) if verbose else point.result)
        for device in (Device(), Device.named(f"cuda:{gpu_id}"))
        if (subject := _subject(package, {**section, "max_batches": MAX_BATCHES}, device)).points
        for _, point in measure_now(SUITE, subject, device, results, timeout_s)
    )


def _subject(package: Package, section: Mapping[str, Any], device: Device) -> Subject:
    """The kernels for a GPU, and the host functions for a CPU."""
    kernels = {name for name, function in package.functions.items() if function.launch}
    subject = package_subject(package, section, device, FileMemo())
    points = [point for point in subject.points if (point.case in kernels) == (device.kind == "cuda")]
    try:
        if points and device.kind == "cuda":
            Driver()
    except SkipCase as no_gpu:
        causes = (f"{no_gpu}{missing_source(package.functions[point.case], package)}" for point in points)
        points = [
            replace(p, outcome=p.outcome or ("skipped", cause))
            for p, cause in zip(points, causes, strict=True)
        ]
    return replace(subject, points=tuple(points))


def _shown(result: BenchmarkResult) -> BenchmarkResult:
    said = result.status
    if result.status == "ok":
        said = (
            f"{result.repeats:,} batches of {result.calls_per_sample:,} calls, rotating through "
            f"{result.details['input_sets']:,} input sets ({result.details['input_sets_mb']:.1f} MB)"
        )
    print(f"{result.case}: {said}", file=sys.stderr)
    return result


def as_hatlib(result: BenchmarkResult) -> Result:
    times: dict[str, Any] = {
        name: result.details[name] or NO_ROBUST_MEAN for name in NAMES if name in result.details
    }
    return Result(
        result.case,
        status=result.status,
        sizes=result.details.get("sizes", describe(result.params)),
        timer=result.details.get("timer", ""),
        checked=result.checked,
        note=result.notes.removeprefix("SkipCase: "),
        batch_means=[sample_ms / 1e3 for sample_ms in result.samples_ms],
        **times,
    )
