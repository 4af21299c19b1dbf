"""How near a row is to what its device can do. Works on plain rows, so that the merge needs no pandas."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from steadybench.report.formats import usual_name

COLUMNS = ("pct_of_peak_compute", "pct_of_peak_bandwidth", "binding_limit")
OVER_PEAK_FLAG = "over_peak"
# A shared machine's peaks move by a quarter from minute to minute. More than that is a fault.
OVER_PEAK_PCT = 125.0
BUSY_FLAG = "busy_calibration"
# The read loop keeps all its threads running, except while it starts them or another program takes a core.
BUSY_CORE_SHARE = 0.6
MAIN_MEMORY = "memory"
# These can be widened without loss, so their peak is at least float32's.
NARROW_FLOATS = ("bfloat16", "float16", "tfloat32")


@dataclass(frozen=True)
class Level:
    name: str
    capacity_bytes: float
    bytes_per_s: float


@dataclass
class Peaks:
    """What one device reached in its calibration."""

    flops_per_s: dict[str, float] = field(default_factory=dict)  # by dtype
    levels: list[Level] = field(default_factory=list)  # smallest first
    busy: bool = False  # other programs had the cores, so the peaks may be low

    def compute(self, dtype: str) -> float | None:
        names = (dtype, "float32") if dtype in NARROW_FLOATS else (dtype,)
        return max((self.flops_per_s[name] for name in names if name in self.flops_per_s), default=None)

    def least_transfer(self, size_bytes: float) -> tuple[float, str] | None:
        """The seconds needed if each cache kept all it can between calls, and the farthest level in use.

        Choosing one level instead would call data a little larger than a cache impossibly fast.
        """
        seconds, held = 0.0, 0.0
        for number, level in enumerate(self.levels):
            # A cache that read slower than a farther level was held back by the cost of a call.
            bytes_per_s = max(farther.bytes_per_s for farther in self.levels[number:])
            reach = min(size_bytes, level.capacity_bytes)
            seconds, held = seconds + (reach - held) / bytes_per_s, reach
            if held == size_bytes:
                return seconds, level.name
        return None


def _amount(row: Mapping[str, Any], column: str) -> float | None:
    value = row.get(column)
    return float(value) if isinstance(value, Real) and 0 < float(value) < math.inf else None


def _place(row: Mapping[str, Any]) -> tuple[str, str]:
    return row.get("device") or "", row.get("hardware") or ""


def is_peak(row: Mapping[str, Any]) -> bool:
    return bool(_amount(row, "peak_gflops_per_s") or _amount(row, "peak_gb_per_s"))


def dtype_of(row: Mapping[str, Any]) -> str:
    """What the row multiplies in: a model's `dtype` may name only how it is stored. With neither, float32."""
    names = (name for name in (row.get("compute_type"), row.get("dtype")) if isinstance(name, str) and name)
    return usual_name(next(names, "float32").removeprefix("torch."))


def device_peaks(calibration: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], Peaks]:
    """By device and hardware. Where several kernels measure one peak, the best counts."""
    found: dict[tuple[str, str], Peaks] = {}
    for row in calibration:
        if row.get("status") != "ok":
            continue
        peaks = found.setdefault(_place(row), Peaks())
        if gflops := _amount(row, "peak_gflops_per_s"):
            peaks.flops_per_s[row["dtype"]] = max(gflops * 1e9, peaks.flops_per_s.get(row["dtype"], 0))
        if gb_per_s := _amount(row, "peak_gb_per_s"):
            capacity_mb = _amount(row, "capacity_mb") or math.inf
            peaks.levels.append(Level(row["level"], capacity_mb * 1e6, gb_per_s * 1e9))
            peaks.levels.sort(key=lambda level: level.capacity_bytes)
        if (row.get("level"), row.get("method")) == (MAIN_MEMORY, "native"):
            cores = _amount(row, "cores_used") or math.inf
            peaks.busy = cores < BUSY_CORE_SHARE * (_amount(row, "threads") or 0)
    return found


def _limits(row: Mapping[str, Any], seconds: float, peaks: Peaks) -> dict[str, Any]:
    flops, size_bytes = _amount(row, "flops"), _amount(row, "bytes")
    flops_per_s = peaks.compute(dtype_of(row))
    transfer = peaks.least_transfer(size_bytes) if size_bytes else None
    compute_pct = 100 * flops / flops_per_s / seconds if flops and flops_per_s else None
    bandwidth_pct = 100 * transfer[0] / seconds if transfer else None
    binding = None
    if transfer and bandwidth_pct and (compute_pct or row.get("flops") == 0):
        binding = "compute" if (compute_pct or 0) > bandwidth_pct else f"{transfer[1]} bandwidth"
    elif transfer and flops and row.get("compute_type") == "int8" and (least := peaks.compute("float32")):
        # This device has no int8 peak. It is no lower than float32's, which is enough to show that bandwidth binds.
        binding = f"{transfer[1]} bandwidth" if transfer[0] >= flops / least else None
    return dict(zip(COLUMNS, (compute_pct, bandwidth_pct, binding), strict=True))


def add_limits(rows: list[dict[str, Any]], calibration: list[dict[str, Any]]) -> None:
    """Give `COLUMNS` to each row that has a time, known work and a calibration of the same hardware."""
    all_peaks = device_peaks(calibration)
    for row in rows:
        peaks, median_ms = all_peaks.get(_place(row)), _amount(row, "median_ms")
        if peaks is None or median_ms is None or row.get("status") != "ok" or is_peak(row):
            continue
        limits = _limits(row, median_ms / 1e3, peaks)
        shares = [limits[column] for column in COLUMNS[:2] if limits[column] is not None]
        if not shares:
            continue
        row.update(limits)
        doubts = {OVER_PEAK_FLAG: max(shares) > OVER_PEAK_PCT, BUSY_FLAG: peaks.busy}
        flags = [*(row.get("flags") or "").split(), *(flag for flag, found in doubts.items() if found)]
        row["flags"] = " ".join(dict.fromkeys(flags))
