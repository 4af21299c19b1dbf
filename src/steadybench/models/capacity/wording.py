"""What the card, the plot and a run's last lines all say. It imports no pandas."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from steadybench.models.capacity.request import Request
from steadybench.models.layout import joined
from steadybench.report.leads import CLOSE_RATIO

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
    ttft_ms, token_ms, budget_mb = (float(row[name] or math.nan) for name in QUESTION[2:])
    first = "" if math.isnan(ttft_ms) else f"{ttft_ms:,.10g} ms to the first token, "
    return f"{first}{token_ms:,.10g} ms a token and {budget_mb:,.10g} MB"


def rivals(ranked: Sequence[tuple[str, float]]) -> str:
    """Of names and rates, the highest first: those that an estimate cannot tell from it."""
    close = [name for name, per_s in ranked[1:] if per_s * CLOSE_RATIO > ranked[0][1]]
    return f" Too close to call against {joined(close, 3)}." if close else ""
