"""serving.csv: the best decode tokens/s within a memory budget and a limit on the wait for each token."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadybench.models.ablation.columns import sweep_cells
from steadybench.models.ranking import by_subject, completed
from steadybench.report.paced import RATIO_COLUMNS

COLUMNS = (
    *("checkpoint", "engine", "dtype", "device", "hardware"),
    *("context", "memory_budget_mb", "latency_limit_ms", "status", "note"),
    *("tokens_per_s", "batch_size", "latency_ms", "ci_low_ms", "ci_high_ms", "memory_mb", "peak_memory_mb"),
    *("limited_by", "flags", "estimate", "estimated_tokens_per_s", "estimated_batch_size"),
    *("estimated_latency_ms", "estimated_memory_mb"),
)
PACED_COLUMNS = (
    "steady_tokens_per_s",
    "steady_ms",
    *RATIO_COLUMNS,
    "relative_to",
)  # only if some row is paced
VARIANT_COLUMNS = ("settings", "format", "leaves_out")
LEAVES_OUT = (
    "prefill and queueing; for those, set serving.prompt_tokens and output_tokens, and see capacity.csv"
)
# Step time is a straight line only until some cache overflows, so a line is not trusted for long.
MAX_EXTRAPOLATION = 2


def serving_table(
    batch: pd.DataFrame, memory_budget_mb: Sequence[float], latency_limit_ms: Sequence[float], **_: object
) -> pd.DataFrame:
    """The other keys of the section `serving` are for capacity.csv."""
    variant = VARIANT_COLUMNS if "settings" in batch else ()  # tables of format 1 keep their columns
    batch = completed(batch).sort_values("batch_size", kind="stable")
    batch["memory_mb"] = batch["weights_mb"] + batch["kv_cache_allocated_mb"].fillna(batch["kv_cache_mb"])
    # A limit is absolute, so neither the steady time nor the median that is shown may pass it.
    batch["wait_ms"] = np.maximum(batch["rank_ms"], batch["median_ms"])
    rows = [
        names
        | sweep_cells(points.iloc[0].to_dict())
        | {"context": points["context"].max(), "memory_budget_mb": budget_mb, "latency_limit_ms": limit_ms}
        | {"format": points["format"].max(), "leaves_out": LEAVES_OUT}
        | _answer(points, budget_mb, limit_ms)
        for names, points in by_subject(batch)
        for budget_mb, limit_ms in itertools.product(memory_budget_mb, latency_limit_ms)
    ]
    paced = PACED_COLUMNS if batch["paced"].any() else ()
    swept = (name for row in rows for name in sweep_cells(row))
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*COLUMNS, *paced, *variant, *swept])))


def _answer(points: pd.DataFrame, budget_mb: float, limit_ms: float) -> dict[str, Any]:
    measured = points[points["status"] == "ok"]
    if measured.empty:
        failures = points[points["status"] != "skipped"]
        cause = (failures if len(failures) else points).iloc[0]
        return {"status": cause["status"], "note": cause["note"]}
    if measured["memory_mb"].isna().all():
        return {
            "status": "skipped",
            "note": "the engine does not report the size of the weights or the cache",
        }
    fitting = measured[(measured["memory_mb"] <= budget_mb) & (measured["wait_ms"] <= limit_ms)]
    if fitting.empty:
        least = measured.iloc[0]
        return {
            "status": "skipped",
            "note": f"no measured batch is within the limits: a batch of {least['batch_size']:.0f} needs "
            f"{least['memory_mb']:,.1f} MB and {least['wait_ms']:,.3g} ms a token",
            "limited_by": _obstacle(measured, budget_mb, limit_ms),
        }
    best = fitting.loc[fitting["rank_tokens_per_s"].idxmax()]
    copied = ("tokens_per_s", "batch_size", "ci_low_ms", "ci_high_ms", "memory_mb", "peak_memory_mb", "flags")
    return {
        "status": "ok",
        "note": "its interval reaches past the latency limit" if best["ci_high_ms"] > limit_ms else "",
        "latency_ms": best["median_ms"],
        "limited_by": _obstacle(points[points["batch_size"] > best["batch_size"]], budget_mb, limit_ms),
        **{column: best[column] for column in copied},
        **_paced_cells(best),
        **_estimate(points, best["rank_tokens_per_s"], budget_mb, limit_ms),
    }


def _paced_cells(point: "pd.Series[Any]") -> dict[str, Any]:
    cells = {**point, "steady_tokens_per_s": point["rank_tokens_per_s"]}
    return {column: cells[column] for column in PACED_COLUMNS if point["paced"]}


def _obstacle(larger: pd.DataFrame, budget_mb: float, limit_ms: float) -> str:
    """Why the first of the `larger` batches is not the answer."""
    if larger.empty:
        return "end of sweep"
    point = larger.iloc[0]
    if point["status"] != "ok":
        return "next batch did not run"
    passed = {"memory": not point["memory_mb"] <= budget_mb, "latency": point["wait_ms"] > limit_ms}
    return " and ".join(name for name, is_passed in passed.items() if is_passed) or "next batch is no faster"


def _estimate(points: pd.DataFrame, to_beat: float, budget_mb: float, limit_ms: float) -> dict[str, Any]:
    """A better batch size that was not measured, from straight lines between those that were."""
    measured = points[points["status"] == "ok"]
    if len(measured) < 2:
        return {}
    known = measured["batch_size"].to_numpy()
    # Past the last batch that ran, a larger one that failed leaves nothing to promise.
    reach = MAX_EXTRAPOLATION if known[-1] == points["batch_size"].max() else 1
    sizes = np.arange(known[0], known[-1] * reach + 1)
    latency_ms, wait_ms, memory_mb = (
        _along_lines(sizes, known, measured[column].to_numpy())
        for column in ("rank_ms", "wait_ms", "memory_mb")
    )
    allowed = (np.maximum(latency_ms, wait_ms) <= limit_ms) & (memory_mb <= budget_mb)
    allowed &= ~np.isin(sizes, points["batch_size"])
    rates = np.where(allowed, sizes / latency_ms * 1e3, 0)
    best = int(rates.argmax())
    if rates[best] <= to_beat:
        return {}
    return {
        "estimate": "extrapolated" if sizes[best] > known[-1] else "interpolated",
        "estimated_tokens_per_s": rates[best],
        "estimated_batch_size": sizes[best],
        "estimated_latency_ms": latency_ms[best],
        "estimated_memory_mb": memory_mb[best],
    }


def _along_lines(sizes: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Past the end the last line goes on, but never downhill: more sequences do not cost less."""
    slope = max(0.0, (values[-1] - values[-2]) / (known[-1] - known[-2]))
    return np.interp(sizes, known, values) + slope * np.clip(sizes - known[-1], 0, None)
