"""The report's card on capacity.csv."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from steadybench.models import ranking
from steadybench.models.capacity import wording
from steadybench.models.capacity.wording import duration, two_digits
from steadybench.report import frames
from steadybench.report.frames import places
from steadybench.report.page.answers import Answer, Line, Tables, listed


def _detail(best: "pd.Series[Any]") -> str:
    flags = f" Its times are flagged {', '.join(best['flags'].split())}." * bool(best["flags"])
    return (
        f"About {two_digits(best['users'])} users, or {two_digits(60 * best['requests_per_s'])} requests a "
        f"minute. A request gets its first token after {duration(best['ttft_ms'])}, and ends after "
        f"{duration(best['request_ms'])} (medians). Limited by {best['limited_by']}.{flags}"
    )


def _others(unserved: pd.DataFrame) -> str:
    causes: dict[str, list[str]] = defaultdict(list)
    for row in unserved.to_dict("records"):
        words = "Cannot serve it" if row["limited_by"] else "No estimate"
        causes[words].append(f"{row['name']} ({row['limited_by'] or row['status']})")
    return "".join(f" {words}: {listed(names)}." for words, names in causes.items())


def _lines(question: str, rows: pd.DataFrame) -> Iterator[Line]:
    served, unserved = rows[rows["status"] == "ok"], rows[rows["status"] != "ok"]
    others = _others(unserved)
    if len(served):
        ranked = served.sort_values("requests_per_s", ascending=False, kind="stable")
        doubts = wording.doubts([(row["name"], row) for row in ranked.to_dict("records")])
        yield Line(question, ranked["name"].iloc[0], _detail(ranked.iloc[0]) + doubts + others)
    else:
        first = unserved.iloc[0]
        yield Line(
            question,
            "None" if unserved["limited_by"].all() else "No estimate",
            f"{first['name']}: {first['note'].removesuffix('.')}.{others * (len(unserved) > 1)}",
        )


def answers(tables: Tables) -> Iterator[Answer]:
    table = ranking.completed(frames.completed(tables.get("capacity"), ["limited_by"]))
    if table.empty:
        return
    table = ranking.named(table)
    # A row that never reached a machine has no hardware, and counts for all.
    unplaced = table[table["hardware"] == ""]
    lines: list[Line] = []
    for place, own in list(places(table.drop(unplaced.index))) or places(unplaced):
        rows = table.loc[own.index.union(unplaced.index[unplaced["device"] == own["device"].iloc[0]])]
        for _, same in rows.groupby(list(wording.QUESTION), sort=False, dropna=False):
            first = same.iloc[0].to_dict()
            lines += _lines(f"{wording.request_of(first)}, within {wording.limits_of(first)}{place}", same)
    remark = (
        f"{wording.METHOD} {wording.USERS} The limits hold for 95% of requests. Named is the choice that takes "
        "the most requests; capacity.csv has them all."
    )
    remark += " † Random weights." * bool((table["weights"] == "random").any())
    yield Answer("How many users? (estimate)", lines, remark, rank=-5)
