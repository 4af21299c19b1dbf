"""summary.csv: one row for each variant of a checkpoint, device and hardware, in DantinoX's columns."""

import math
from typing import Any

import pandas as pd

from steadybench.models.ablation.columns import sweep_cells
from steadybench.models.ranking import by_subject, cache_kb_per_token, completed
from steadybench.models.tradeoff import QUALITY
from steadybench.report.paced import usual_pacer

DANTINOX_COLUMNS = (
    *("run", "type", "params_m", "moe", "num_blocks", "dim", "n_heads", "kv_heads", "max_context"),
    *("down_dim_kv", "theoretical_cache_mb", "prefill_ms", "val_loss", "decode_gflops", "prefill_gflops"),
    *("decode_arith_int", "prefill_arith_int", "decode_tflops_s", "max_batch_survived"),
    *(f"tps_{context}" for context in (64, 128, 256, 512)),
    *(f"tps_bs{size}" for size in (1, 4, 16, 64, 128, 256)),
)
OWN_COLUMNS = (
    *("checkpoint", "engine", "dtype", "device", "hardware"),
    *("status", "note", "failed_points", "flags", "weights", "weights_file"),
    *("active_params_m", "weights_mb", "cache_kb_per_token", "prefill_tokens", "decode_context"),
    *("batch_context", "xla_decode_gflops", "xla_prefill_gflops", "measured_at"),
)
FORMAT_COLUMNS = ("format", "bits_per_weight", "cache_type", "compute_type", "check")
QUALITY_COLUMNS = ("bits_per_byte", "perplexity", "kl", "top1", "text")
_LAST_COLUMNS = ("settings", *FORMAT_COLUMNS, *QUALITY_COLUMNS)
DANTINOX_PREFILL_TOKENS = 256
_DESCRIPTION = (
    *("type", "params_m", "moe", "num_blocks", "dim", "n_heads", "kv_heads", "max_context", "down_dim_kv"),
    *("theoretical_cache_mb", "val_loss", "weights", "weights_file", "active_params_m", "weights_mb"),
    *FORMAT_COLUMNS,
)
# Suite: (the prefix of a point's column, the parameter that ends its name, what it holds).
_SWEEPS = {
    "decode": ("tps_", "context", "tokens_per_s"),
    "batch": ("tps_bs", "batch_size", "tokens_per_s"),
    "prefill": ("prefill_ms_", "context", "median_ms"),
}
_STEADY = {"tokens_per_s": "rank_tokens_per_s", "median_ms": "rank_ms"}

Row = dict[str, Any]


def summary_table(
    prefill: pd.DataFrame, decode: pd.DataFrame, batch: pd.DataFrame, quality: pd.DataFrame | None = None
) -> pd.DataFrame:
    tables = {"prefill": prefill, "decode": decode, "batch": batch, QUALITY: pd.DataFrame(quality)}
    filled = [completed(table).assign(suite=name) for name, table in tables.items() if len(table)]
    if not filled:
        return pd.DataFrame(columns=[*DANTINOX_COLUMNS, *OWN_COLUMNS, *_LAST_COLUMNS])
    points = pd.concat(filled, ignore_index=True).copy()
    points["cache_kb_per_token"] = cache_kb_per_token(points)
    values = [
        (suite, value)
        for suite, (_, parameter, _) in _SWEEPS.items()
        for value in sorted(points.loc[points["suite"] == suite, parameter].dropna().unique())
    ]
    swept = [f"{_SWEEPS[suite][0]}{value:.0f}" for suite, value in values]
    columns = [*DANTINOX_COLUMNS, *OWN_COLUMNS, *swept]
    if points["paced"].any():
        columns += ["relative_to", *(f"relative_{suite}_{value:.0f}" for suite, value in values)]
        columns += [f"steady_{name}" for name in swept]
    rows = [
        names | _summarise(own.to_dict("records")) | _paced_cells(own) for names, own in by_subject(points)
    ]
    if any(
        len(table) and "settings" in table for table in tables.values()
    ):  # tables of format 1 keep their columns
        columns += _LAST_COLUMNS
    columns += [
        name
        for point in points.drop_duplicates("checkpoint").to_dict("records")
        for name in sweep_cells(point)
    ]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(columns)))


def _paced_cells(points: pd.DataFrame) -> Row:
    """A row names one pacer, so it leaves out the ratios to any other."""
    cells: Row = {"relative_to": usual_pacer(points)}
    for point in points[points["paced"]].to_dict("records"):
        prefix, parameter, value = _SWEEPS[point["suite"]]
        cells[f"steady_{prefix}{point[parameter]:.0f}"] = point[_STEADY[value]]
        if point["relative_to"] == cells["relative_to"]:
            cells[f"relative_{point['suite']}_{point[parameter]:.0f}"] = point["relative"]
    return cells


def _summarise(points: list[Row]) -> Row:
    measured = [point for point in points if point["status"] == "ok"]
    row = {name: _first(points, name) for name in (*_DESCRIPTION, "cache_kb_per_token")}
    row |= {"run": points[0]["checkpoint"], **_outcome(points), **sweep_cells(points[0])}
    row["flags"] = " ".join(sorted({flag for point in measured for flag in point["flags"].split()}))
    dates = [point.get("measured_at") for point in points]
    row["measured_at"] = max((date for date in dates if isinstance(date, str)), default=None)
    for point in measured:
        if point["suite"] == QUALITY:
            row |= {name: point.get(name) for name in QUALITY_COLUMNS}
            continue
        prefix, parameter, value = _SWEEPS[point["suite"]]
        row[f"{prefix}{point[parameter]:.0f}"] = point[value]
    prefill, decode, batch = (
        [point for point in points if point["suite"] == suite] for suite in ("prefill", "decode", "batch")
    )
    return row | _prefill_cells(prefill) | _decode_cells(decode) | _batch_cells(batch)


def _first(points: list[Row], column: str) -> Any:
    values = (point.get(column) for point in points)
    return next((value for value in values if pd.notna(value) and value != ""), math.nan)


def _outcome(points: list[Row]) -> Row:
    """One wrong output discredits the whole row. Any other failure, such as a batch too large, does not."""
    statuses = [point["status"] for point in points]
    failures = [point for point in points if point["status"] not in ("ok", "skipped")]
    if "wrong" in statuses or "ok" in statuses:
        status = "wrong" if "wrong" in statuses else "ok"
    else:
        status = failures[0]["status"] if failures else "skipped"
    if "ok" in statuses:
        notes = [point["note"] for point in points if point["status"] == "ok"]
        notes += [f"{_point_name(point)}: {point['status']} ({point['note']})" for point in failures]
    else:
        notes = [point["note"] for point in failures or points]
    note = "; ".join(dict.fromkeys(filter(None, notes)))
    return {"status": status, "note": note, "failed_points": len(failures)}


def _point_name(point: Row) -> str:
    if point["suite"] == QUALITY:
        return QUALITY
    return f"{point['suite']} {point[_SWEEPS[point['suite']][1]]:.0f}"


def _work_cells(point: Row, phase: str) -> Row:
    return {
        f"{phase}_gflops": point["flops"] / 1e9,
        f"{phase}_arith_int": point["flops"] / point["bytes"],
        f"xla_{phase}_gflops": point["xla_flops"] / 1e9,
    }


def _prefill_cells(points: list[Row]) -> Row:
    """At the length nearest DantinoX's. If that point failed, a shorter one's time must not stand in."""
    points = [point for point in points if not point["context"] > point["max_context"]]
    points.sort(key=lambda point: point["context"])
    within = [point for point in points if point["context"] <= DANTINOX_PREFILL_TOKENS] or points[:1]
    if not within or within[-1]["status"] != "ok":
        return {}
    point = within[-1]
    return {"prefill_ms": point["median_ms"], "prefill_tokens": point["context"]} | _work_cells(
        point, "prefill"
    )


def _decode_cells(points: list[Row]) -> Row:
    measured = [point for point in points if point["status"] == "ok"]
    if not measured:
        return {}
    point = max(measured, key=lambda point: point["context"])
    return _work_cells(point, "decode") | {
        "decode_context": point["context"],
        "decode_tflops_s": point["flops"] * point["tokens_per_s"] / 1e12,
    }


def _batch_cells(points: list[Row]) -> Row:
    if not points:
        return {}
    sizes = [int(point["batch_size"]) for point in points if point["status"] == "ok"]
    return {"max_batch_survived": max(sizes, default=0), "batch_context": _first(points, "context")}
