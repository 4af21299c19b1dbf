"""Puts a case's own reports into the shape that the harness expects, so that an odd one cannot cost the time."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from steadybench.measure.case import BenchmarkCase
from steadybench.records.sound import AMOUNTS, RESERVED, cells, text


def _is_meant_as_count(value: Any) -> bool:
    """Other text is a label, which becomes a column."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            float(value)
            return True
    return bool(getattr(value, "shape", ()))


def _metrics(given: Any) -> dict[str, Any]:
    items = given.items() if isinstance(given, Mapping) else ()
    return cells(given, "the count of work", {*AMOUNTS, *(key for key, n in items if _is_meant_as_count(n))})


def _details(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return cells(given, "`details`")
    rest, note = {key: value for key, value in given.items() if key != "note"}, given.get("note")
    found = cells(rest, "`details`", reserved=RESERVED - {"first_call_ms"})
    return found if note is None or note is False else found | {"note": text(note)}


def _statistics(given: Any) -> dict[str, Any]:
    return cells(given, "`statistics`")


def with_sound_reports(case: BenchmarkCase) -> BenchmarkCase:
    def through(shape: Callable[[Any], Any], report: Callable[..., Any] | None) -> Any:
        return None if report is None else lambda *seen: shape(report(*seen))

    return replace(
        case,
        metrics=through(_metrics, case.metrics),
        details=through(_details, case.details),
        statistics=through(_statistics, case.statistics),
    )
