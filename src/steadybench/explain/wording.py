"""An explanation as tables of cells, and the sentences that go with them."""

from collections.abc import Iterator, Sequence

from steadybench.explain.changes import Change
from steadybench.explain.explanation import Explanation
from steadybench.files.terminal import shortened
from steadybench.report.units import duration, figure

NUMERIC = range(1, 5)
MIN_ROWS, MAX_ROWS, MAX_OTHER_ROWS = 5, 10, 5
MAX_NAME_COLUMNS = 70
SAME_CALLS = 0.01
WORTH_SAYING_PCT = 10
_NOUNS = {"function": "function", "layer": "layer", "operation": "op", "library": "library function"}


def signed(ms: float) -> str:
    return f"{'+' if ms > 0 else '-'}{duration(abs(ms))}" if ms else "0"


def _remark(row: Change) -> str:
    a, b = row.a_calls or 0, row.b_calls or 0
    said = ""
    if not (row.a_ms and row.b_ms):
        said = "new" if row.b_ms else "gone"
    elif a and b and abs(b - a) > SAME_CALLS * a:
        said = f"calls: {figure(a, 3)} to {figure(b, 3)}"
    return "; ".join(filter(None, [said, f"mostly {row.mostly}" * bool(row.mostly and row.stands_out)]))


def _table(rows: Sequence[Change], heading: str = "") -> list[list[str]]:
    heading = heading or " or ".join(
        noun for kind, noun in _NOUNS.items() if kind in {row.kind for row in rows}
    )
    return [
        [heading or "part", "A", "B", "change", "noise", "stands out", "where", "note"],
        *(
            [
                shortened(row.name, MAX_NAME_COLUMNS),
                *(duration(ms) if ms else "0" for ms in (row.a_ms, row.b_ms)),
                signed(row.change_ms),
                "" if row.noise_ms is None else f"±{duration(row.noise_ms)}",
                "yes" if row.stands_out else "no",
                row.where,
                _remark(row),
            ]
            for row in rows
        ),
    ]


def _shown(found: Explanation) -> list[Change]:
    return [row for place, row in enumerate(found.functions) if place < MIN_ROWS or row.stands_out][:MAX_ROWS]


def tables(found: Explanation) -> Iterator[list[list[str]]]:
    """Each starts with its headings. Those after the first sum the same time in other ways."""
    if found.functions:
        yield _table(_shown(found))
    for rows, heading in ((found.layer_groups, "numbered layers together"), (found.operations, "")):
        if shown := [row for row in rows if row.stands_out][:MAX_OTHER_ROWS]:
            yield _table(shown, heading or f"by {_table(shown)[0][0]}")


def sentences(found: Explanation, is_decided: bool) -> Iterator[str]:
    """`is_decided` says whether the verdict found a difference."""
    if found.note:
        yield found.note
        return
    clear = sum(row.stands_out for row in found.functions)
    total = f"What stands out adds up to {signed(found.explained_ms or 0)} a call"
    if not clear:
        is_spread = any(row.stands_out for row in (*found.layer_groups, *found.operations))
        advice = " The change may be spread thin, or need a larger --budget." * (is_decided and not is_spread)
        yield f"No function or layer stands out from the noise{' by itself' * is_spread}.{advice}"
    elif is_decided and found.difference_ms:
        yield f"{total}, which is {found.share:.0%} of the verdict's {signed(found.difference_ms)}."
    else:
        yield f"{total}."
    if hidden := clear - sum(row.stands_out for row in _shown(found)):
        yield f"{hidden} more stand out; see --json or the flame graph."
    if found.times and found.times.contended:
        yield "Other programs took the cores during the profiled pass, so its times are too long and noisy."
    toll = _toll_remark(found.profiler_pct or 0, found.left_pct or 0)
    yield f"From {found.profiler}, in {found.pairs} further pairs of workers.{toll}"


def _toll_remark(added_pct: float, left_pct: float) -> str:
    if added_pct < WORTH_SAYING_PCT:
        return ""
    left = f"{left_pct:.0f}% is left in these times" if left_pct >= WORTH_SAYING_PCT else "that is taken off"
    return f" Profiling added {added_pct:.0f}% to a call; {left}."
