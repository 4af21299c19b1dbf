"""One round of one point."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from steadybench.records.sound import sound
from steadybench.stats.samples import quantile

FAILURES = ("wrong", "oom", "timeout", "crashed", "error")
STATUSES = ("ok", "skipped", *FAILURES)


def plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


@dataclass
class BenchmarkResult:
    case: str
    group: str
    mode: str
    device: str
    params: dict[str, Any]
    status: str = "ok"
    notes: str = ""
    retry: bool = False  # a skip whose reason may pass
    checked: bool = False
    warmup: int = 0
    repeats: int = 0
    calls_per_sample: int | None = None
    samples_ms: list[float] = field(default_factory=list)  # per call; empty unless the status is ok
    workload: dict[str, Any] = field(default_factory=dict)
    rated: list[str] = field(default_factory=list)  # the counts of `workload` that get a rate
    details: dict[str, Any] = field(default_factory=dict)  # the case's own columns
    readings: dict[str, float] = field(default_factory=dict)  # the harness's: memory, first call, kernel time

    @property
    def skipped(self) -> bool:
        return self.status == "skipped"

    def _quantile(self, q: float) -> float | None:
        return quantile(self.samples_ms, q) if self.samples_ms else None

    @property
    def median_ms(self) -> float | None:
        return self._quantile(0.5)

    @property
    def min_ms(self) -> float | None:
        return self._quantile(0)

    @property
    def p90_ms(self) -> float | None:
        return self._quantile(0.9)

    @property
    def p95_ms(self) -> float | None:
        return self._quantile(0.95)

    @property
    def units(self) -> dict[str, float]:
        median_ms = self.median_ms
        return (
            {f"{name}_per_s": self.workload[name] / median_ms * 1e3 for name in self.rated}
            if median_ms
            else {}
        )

    def _fields(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def stored(self) -> dict[str, Any]:
        """The fields alone, as a record can hold them. `BenchmarkResult(**result.stored())` equals a sound result."""
        return plain(sound(self._fields()))

    def to_json(self) -> dict[str, Any]:
        derived = ("skipped", "median_ms", "min_ms", "p90_ms", "p95_ms", "units")
        return plain(self._fields()) | {name: getattr(self, name) for name in derived}
