"""capacity.csv: how many requests each variant serves within the limits, by simulation from measured times."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadybench.models import ranking
from steadybench.models.ablation.columns import sweep_cells
from steadybench.models.capacity.measured import Measured, NoEstimate, measured
from steadybench.models.capacity.request import Request, requests_of
from steadybench.models.capacity.search import PERCENTILES, Limits, Server, slot_counts
from steadybench.models.layout import figure
from steadybench.report import leads

ESTIMATE = "simulated"


def _column(name: str, percentile: int) -> str:
    return f"{name}_ms" if percentile == 50 else f"{name}_p{percentile}_ms"


_NAMES = ("checkpoint", "engine", "dtype", "settings", "format")
COLUMNS = (
    *(*_NAMES, "device", "hardware", "prompt_tokens", "output_tokens"),
    *("ttft_limit_ms", "latency_limit_ms", "memory_budget_mb", "status", "estimate"),
    *("users", "requests_per_s", "limited_by"),
    *(_column(name, percentile) for name in ("ttft", "token", "request") for percentile in PERCENTILES),
    *("output_tokens_per_s", "load_pct", "batch_size", "memory_mb"),
    *(
        "idle_ttft_ms",
        "idle_token_ms",
        "idle_request_ms",
        "times",
        "times_error_pct",
        "weights",
        "flags",
        "note",
    ),
)


@dataclass(frozen=True)
class Estimate:
    cells: dict[str, Any]
    server: Server | None = None  # if it holds the request
    slots: int = 0


def _about(points: pd.DataFrame) -> dict[str, Any]:
    """What a variant's rows agree on, the keys of a sweep of architectures among them."""
    swept = sweep_cells(points.iloc[0].to_dict())
    return swept | {name: points[name].max() for name in ("format", "weights")}


def _error_pct(found: Measured) -> float:
    """The prefill's or a typical step's, whichever is wider. NaN if they have no interval."""
    prefill, *steps = map(leads.half_width, found.rows)
    return 100 * math.expm1(np.maximum(prefill, np.median(steps or [0])))


def _basis(found: Measured) -> dict[str, Any]:
    costs, paced = found.costs, {row["paced"] for row in found.rows}
    return {
        "estimate": ESTIMATE,
        "idle_ttft_ms": costs.prefill_ms,
        "idle_token_ms": costs.step_ms(1) if costs.steps else math.nan,
        "idle_request_ms": 1e3 / costs.saturation_per_s(1),
        "times": " and ".join(name for name, kind in (("steady", True), ("median", False)) if kind in paced),
        "times_error_pct": _error_pct(found),
        "flags": " ".join(sorted({flag for row in found.rows for flag in row["flags"].split()})),
    }


def _estimate(found: Measured, server: Server, budget_mb: float, limits: Limits) -> Estimate:
    cells = _basis(found)
    most = len(list(itertools.takewhile(lambda mb: not mb > budget_mb, found.memory_mb.values())))
    if not most or found.weights_mb > budget_mb:
        note = (
            f"the weights alone need {figure(found.weights_mb)} MB"
            if most
            else f"the weights and one request's cache need {figure(found.memory_mb[1])} MB"
        )
        return Estimate(cells | {"status": "skipped", "limited_by": "memory", "note": note})
    counts = slot_counts(most, found.sizes)
    if passed := limits.passed(cells["idle_ttft_ms"], cells["idle_token_ms"]):
        waits = {"ttft": ("idle_ttft_ms", "its first token"), "latency": ("idle_token_ms", "each token")}
        said = " and ".join(f"{figure(cells[waits[name][0]])} ms for {waits[name][1]}" for name in passed)
        note = f"even on an idle server, a request waits {said}"
        cells |= {"status": "skipped", "limited_by": " and ".join(passed), "note": note}
        return Estimate(cells, server, counts[-1])

    best = server.capacity(counts, limits)
    outcome, causes = best.outcome, best.limited_by
    if best.wants_slots:
        causes = [*causes, "memory" if most < found.sizes[-1] else found.end]
    unchecked = "the engine does not report the size of the weights or the cache, so memory is not checked"
    notes = [unchecked] * math.isnan(found.memory_mb[1])
    if "end of sweep" in causes:
        notes.append(f"no batch over {most:,} was measured; add one to `serving.batch_sizes`")
    latencies = {"ttft": outcome.ttft_ms, "token": outcome.token_ms, "request": outcome.request_ms}
    cells |= {_column(name, each): own[each] for name, own in latencies.items() for each in PERCENTILES}
    cells |= {
        **{"status": "ok", "note": "; ".join(notes), "limited_by": " and ".join(causes)},
        **{"users": outcome.users, "requests_per_s": outcome.per_s, "load_pct": 100 * outcome.load},
        "output_tokens_per_s": outcome.per_s * (found.costs.steps + 1),
        **{"batch_size": outcome.fullest, "memory_mb": found.memory_mb[outcome.fullest]},
    }
    return Estimate(cells, server, outcome.slots)


def _of_request(
    points: pd.DataFrame, request: Request, batch_sizes: Sequence[int], choices: Sequence[tuple[float, ...]]
) -> list[Estimate]:
    try:
        found = measured(points, request, batch_sizes)
    except NoEstimate as reason:
        return [Estimate(reason.cells)] * len(choices)
    server = Server(found.costs)
    return [_estimate(found, server, budget_mb, Limits(*limits)) for *limits, budget_mb in choices]


def estimates(
    requests: pd.DataFrame,
    *,
    prompt_tokens: Sequence[int] | None,
    output_tokens: Sequence[int] | None,
    ttft_limit_ms: Sequence[float] | None,
    latency_limit_ms: Sequence[float],
    memory_budget_mb: Sequence[float],
    batch_sizes: Sequence[int],
) -> Iterator[Estimate]:
    """One for each variant, place, request and choice of limits. The keywords are the section `serving`."""
    choices = list(itertools.product(ttft_limit_ms or [math.inf], latency_limit_ms, memory_budget_mb))
    for names, points in ranking.by_subject(ranking.completed(requests)):
        about = _about(points) | names
        for request in requests_of(prompt_tokens, output_tokens):
            for (ttft_ms, token_ms, budget_mb), each in zip(
                choices, _of_request(points, request, batch_sizes, choices), strict=True
            ):
                limits = {"latency_limit_ms": token_ms, "memory_budget_mb": budget_mb}
                limits["ttft_limit_ms"] = ttft_ms if ttft_limit_ms else math.nan
                yield Estimate(about | vars(request) | limits | each.cells, each.server, each.slots)


def as_table(found: Sequence[Estimate]) -> pd.DataFrame:
    rows = [each.cells for each in found]
    swept = [name for row in rows for name in row if name not in COLUMNS]
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*_NAMES, *swept, *COLUMNS])))


def capacity_table(requests: pd.DataFrame, **serving: Any) -> pd.DataFrame:
    return as_table([Estimate(each.cells) for each in estimates(requests, **serving)])
