"""What the report says that the columns of profile.csv mean."""

from collections.abc import Iterator

from steadybench.report.page.answers import Tables
from steadybench.report.page.guides import Guide

_COLUMNS = {
    "suite": "The suite that the case belongs to.",
    "subject": "What the worker loaded, such as a file of cases or a checkpoint.",
    "name": "The function, layer or op.",
    "kind": "`function`, `layer`, `operation`, `library` or `other`.",
    "own_ms": "Its own time in one call, with the ops and library calls that it makes, in milliseconds.",
    "share_pct": "Its share of the call, in percent.",
    "calls": "How often the function is called in one call of the case.",
    "where": "The function's file and line, or the function around a layer.",
    "operations": "The ops or library calls that take most of its time.",
    "call_ms": "A whole call without the profiler, in the same workers, in milliseconds.",
    "profiler": "The profiler that was used.",
    "profiler_pct": "What the profiler added to a call, in percent.",
    "left_pct": "What of that could not be taken off the times, in the same percent.",
}


def answers(tables: Tables) -> Iterator[Guide]:
    yield Guide(
        "profile",
        "One function or layer of a profiled point.",
        _COLUMNS,
        figures=("own_ms", "share_pct"),
        details=("suite", "profiler", "profiler_pct", "left_pct"),
        naming=("name", "case", "subject", "mode", "params"),
        rounds_key="",
    )
