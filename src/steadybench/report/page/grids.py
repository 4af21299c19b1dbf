"""A table's cells as they are shown."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

SIGNIFICANT_DIGITS = 4
# Shown on request: how a row was measured, counts of work, and the sizes of an architecture.
_DETAILS = frozenset(
    (
        *("hardware", "host", "threads", "measured_at", "min_ms", "p90_ms", "p95_ms", "samples", "checked"),
        *("first_call_ms", "compile_ms", "cores_used", "peak_host_mb", "peak_device_mb", "weights_file"),
        *("flops", "bytes", "xla_flops", "xla_bytes", "flops_per_s", "bytes_per_s", "tokens", "trace"),
        "curve_error_pct",
        *("decode_gflops", "prefill_gflops", "decode_arith_int", "prefill_arith_int", "decode_tflops_s"),
        *("xla_decode_gflops", "xla_prefill_gflops", "theoretical_cache_mb"),
        *("num_blocks", "dim", "n_heads", "kv_heads", "max_context", "down_dim_kv", "cache_values_per_token"),
    )
)
_FIRST = ("run", "checkpoint", "case", "engine", "dtype", "settings", "format", "device", "status")
_LAST = ("flags", "note")  # long text, which would push the figures out of sight
_PACED = ("relative", "steady_")  # how the names of the figures to rank by begin
_UNPACED = ("median_ms", "tokens_per_s", "prefill_ms")


@dataclass(frozen=True)
class Column:
    name: str
    numeric: bool
    detail: bool


@dataclass(frozen=True)
class Grid:
    columns: list[Column]
    rows: list[tuple[str, ...]]


def figure(value: float, digits: int = SIGNIFICANT_DIGITS) -> str:
    """Whole numbers in full, and others to `digits` significant digits with no exponent."""
    if not math.isfinite(value):
        return ""
    if value == int(value):
        return f"{value:,.0f}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"


def _text(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        return figure(float(value))
    return "" if value is None or value is pd.NA else str(value)


def _exact(value: Any) -> str:
    """A parameter names its point, so it is not rounded."""
    is_fraction = isinstance(value, float) and math.isfinite(value) and not value.is_integer()
    return repr(value) if is_fraction else _text(value)


def _position(name: str) -> int:
    return _FIRST.index(name) if name in _FIRST else len(_FIRST) + (name in _LAST)


def _paced_first(names: list[str]) -> list[str]:
    """The figures to rank by, ahead of those that move with the machine."""
    start = next((at for at, name in enumerate(names) if name in _UNPACED), len(names))
    return names[:start] + sorted(names[start:], key=lambda name: not str(name).startswith(_PACED))


def grid(table: pd.DataFrame) -> Grid:
    """Without the columns that are empty in every row."""
    texts = {
        name: list(map(_exact if str(name).startswith("param_") else _text, table[name].tolist()))
        for name in table.columns
    }
    names = _paced_first(sorted((name for name in texts if any(texts[name])), key=_position))
    details = set(_DETAILS) | ({"checkpoint"} if "run" in names else set())
    if "hardware" in names and len(set(texts["hardware"]) - {""}) > len(set(texts.get("device", ()))):
        details.remove("hardware")  # it alone tells such rows apart
    columns = [Column(name, table[name].dtype.kind in "iuf", name in details) for name in names]
    return Grid(columns, list(zip(*(texts[name] for name in names), strict=True)))
