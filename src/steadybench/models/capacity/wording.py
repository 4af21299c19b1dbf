"""What the card, the plot and a run's last lines all say. It imports no pandas."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from steadybench.models.capacity.request import Request
from steadybench.models.layout import joined
from steadybench.report import leads

QUESTION = ("prompt_tokens", "output_tokens", "ttft_limit_ms", "latency_limit_ms", "memory_budget_mb")
METHOD = "Estimates, from a simulation of continuous batching with measured times and random arrivals."
USERS = "Users: people who are waiting for an answer or receiving one, on average."


def two_digits(value: float) -> str:
    """An estimate has no more."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.{max(0, 1 - math.floor(math.log10(rounded)))}f}"


def duration(ms: float) -> str:
    return f"{two_digits(ms / 1e3)} s" if ms >= 995 else f"{two_digits(ms)} ms"


def request_of(row: Mapping[Any, Any]) -> Request:
    return Request(int(row["prompt_tokens"]), int(row["output_tokens"]))


def limits_of(row: Mapping[Any, Any]) -> str:
    """`row` is of capacity.csv, as numbers or as text."""
    ttft_ms, token_ms, budget_mb = (leads.number(row, name) for name in QUESTION[2:])
    first = "" if math.isnan(ttft_ms) else f"{ttft_ms:,.10g} ms to the first token, "
    return f"{first}{token_ms:,.10g} ms a token and {budget_mb:,.10g} MB"


def _is_clear(ahead: leads.Cells, behind: leads.Cells) -> bool:
    """By the rule for times that share no pacer, with each rate as sure as the times that it rests on."""
    spreads = (1 + leads.number(row, "times_error_pct") / 100 for row in (ahead, behind))
    first, second = ({"median_ms": 1, "ci_low_ms": 1 / each, "ci_high_ms": each} for each in spreads)
    return leads.lead(
        first, second, float(ahead["requests_per_s"]) / float(behind["requests_per_s"])
    ).is_clear


def doubts(ranked: Sequence[tuple[str, leads.Cells]]) -> str:
    """Of the names and rows that serve a request, the highest rate first."""
    close = [name for name, row in ranked[1:] if not _is_clear(ranked[0][1], row)]
    unsized = [name for name, row in ranked if math.isnan(leads.number(row, "memory_mb"))]
    said = {"Too close to call against": close, "Memory is not checked for": unsized}
    return "".join(f" {words} {joined(names, 3)}." for words, names in said.items() if names)
