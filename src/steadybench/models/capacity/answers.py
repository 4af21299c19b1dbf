"""The report's card on capacity.csv."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from steadybench.models import ranking
from steadybench.models.capacity import wording
from steadybench.models.capacity.wording import duration, two_digits
from steadybench.report.frames import places
from steadybench.report.page.answers import Answer, Line, Tables, listed


def _detail(best: "pd.Series[Any]") -> str:
    flags = f" Its times are flagged {', '.join(best['flags'].split())}." * bool(best["flags"])
    return (
        f"About {two_digits(best['users'])} users, or {two_digits(60 * best['requests_per_s'])} requests a "
        f"minute. A request gets its first token after {duration(best['ttft_ms'])}, and ends after "
        f"{duration(best['request_ms'])} (medians). Limited by {best['limited_by']}.{flags}"
    )


def _lines(question: str, rows: pd.DataFrame) -> Iterator[Line]:
    served, unserved = rows[rows["status"] == "ok"], rows[rows["status"] != "ok"]
    causes = (
        unserved["limited_by"]
        .astype(object)
        .fillna("")
        .where(unserved["status"] == "skipped", unserved["status"])
    )
    names = [f"{name} ({cause or 'skipped'})" for name, cause in zip(unserved["name"], causes, strict=True)]
    others = f" Cannot serve it: {listed(names)}." * bool(names)
    if len(served):
        ranked = served.sort_values("requests_per_s", ascending=False, kind="stable")
        rivals = wording.rivals(list(zip(ranked["name"], ranked["requests_per_s"], strict=True)))
        yield Line(question, ranked["name"].iloc[0], _detail(ranked.iloc[0]) + rivals + others)
    else:
        first = unserved.iloc[0]
        yield Line(
            question,
            "None",
            f"{first['name']}: {first['note'].removesuffix('.')}.{others * (len(names) > 1)}",
        )


def answers(tables: Tables) -> Iterator[Answer]:
    table = ranking.completed(tables.get("capacity"))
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
