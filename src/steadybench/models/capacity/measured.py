"""From one variant's rows of requests.csv to what a request costs it. Nothing is read beyond a measured point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from steadybench.models.capacity.request import PREFILL, STEP, Request, sizes_of
from steadybench.models.capacity.simulation import Costs, Line

Row = dict[Any, Any]


class NoEstimate(Exception):
    def __init__(self, status: str, note: str, limited_by: str = "") -> None:
        super().__init__(note)
        self.cells = {"status": status, "note": note, "limited_by": limited_by}


@dataclass(frozen=True)
class Measured:
    costs: Costs
    sizes: list[int]  # the batch sizes that were timed at each of the request's contexts
    memory_mb: dict[int, float]  # with that many whole requests; NaN if the engine reports no sizes
    end: str  # why there is no larger batch
    rows: list[Row]  # those that it rests on, with the prefill first

    @property
    def weights_mb(self) -> float:
        return self.rows[0]["weights_mb"]


def _require_time(row: Row, what: str) -> None:
    if row["status"] != "ok":
        raise NoEstimate(row["status"], f"{what}: {row['note']}", "memory" * (row["status"] == "oom"))


def _require_fitness(points: pd.DataFrame, request: Request) -> None:
    if len(wrong := points[points["status"] == "wrong"]):  # one wrong output discredits them all
        raise NoEstimate("wrong", wrong["note"].iloc[0])
    if (most := points["max_context"].min()) < request.tokens:
        note = f"the request needs a context of {request.tokens:,} tokens, and the model holds {most:,.0f}"
        raise NoEstimate("skipped", note, "context")
    if points["status"].iloc[0] != "ok" and len(points[["status", "note"]].drop_duplicates()) == 1:
        raise NoEstimate(points["status"].iloc[0], points["note"].iloc[0])


def _memory_mb(row: Row) -> float:
    allocated = row["kv_cache_allocated_mb"]
    return row["weights_mb"] + (row["kv_cache_mb"] if math.isnan(allocated) else allocated)


def _between(sizes: Sequence[int], values: Sequence[float]) -> dict[int, float]:
    every = range(1, sizes[-1] + 1)
    return dict(zip(every, np.interp(every, sizes, values).tolist(), strict=True))


def measured(points: pd.DataFrame, request: Request, batch_sizes: Sequence[int]) -> Measured:
    """`points` are `ranking.completed`, so a paced one counts with its steady time."""
    _require_fitness(points, request)
    rows = {(row["case"], row["batch_size"], row["context"]): row for row in points.to_dict("records")}
    absent = {"status": "skipped", "note": "it was not measured here"}
    prefill = rows.get((PREFILL, 1, request.prompt_tokens), absent)
    _require_time(prefill, f"the prefill of {request.prompt_tokens:,} tokens")
    if not request.steps:
        return Measured(
            Costs(prefill["rank_ms"], 0, {1: (0, 0)}), [1], {1: _memory_mb(prefill)}, "", [prefill]
        )

    steps: dict[int, list[Row]] = {}
    end = "end of sweep"
    for size in sizes_of(batch_sizes):
        own = [rows.get((STEP, size, context), absent) for context in request.contexts]
        for row, context in zip(own, request.contexts, strict=True) if size == 1 else ():
            _require_time(row, f"the step at a context of {context:,}")
        if any(row["status"] != "ok" for row in own):
            end = "next batch did not run"
            break
        steps[size] = own
    sizes = list(steps)
    start, finish = (_between(sizes, [own[place]["rank_ms"] for own in steps.values()]) for place in (0, -1))
    lines: dict[int, Line] = {
        size: (start[size], (finish[size] - start[size]) / request.output_tokens) for size in start
    }
    return Measured(
        Costs(prefill["rank_ms"], request.steps, lines),
        sizes,
        _between(sizes, [_memory_mb(own[-1]) for own in steps.values()]),
        end,
        [prefill, *(row for own in steps.values() for row in own)],
    )
