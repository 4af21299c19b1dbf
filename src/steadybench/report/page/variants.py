"""What the page says of variants: the best at each shape, and what their columns mean."""

from collections.abc import Iterator

from steadybench.records.contest import BASELINE, FAMILY, SHAPE, SPEEDUPS, STANDING, VARIANT
from steadybench.report import best, frames
from steadybench.report.page.answers import MAX_NAMES, MAX_RACES, Answer, Found, Line, Tables
from steadybench.report.page.guides import TIMES, Guide
from steadybench.report.standings import MIN_LEAD
from steadybench.report.units import duration

FIGURES = (STANDING, *SPEEDUPS, *TIMES)
MEANINGS = {
    FAMILY: "The family of variants: ways to do the same work.",
    SHAPE: "The parameters that set the work. Variants are ranked within one shape.",
    VARIANT: "The case or function, with its settings.",
    STANDING: "`best`, `tied` for best, or `slower`. A `doubtful` row may leave work out, and is not ranked, nor is "
    "a `reference` that was timed only for the speed-ups.",
    "speedup": "How many times as fast as `speedup_over`, at the same shape.",
    "speedup_low": "The lower end of the 95% interval of `speedup`.",
    "speedup_high": "The upper end of the 95% interval of `speedup`.",
    BASELINE: "The reference, or else the first variant that works.",
}
_GUIDE = Guide(
    "best",
    "The best of a family of variants at one shape.",
    MEANINGS
    | {
        "best": "The variant with the least time. Empty if none could be ranked.",
        "tied_with": "The variants that are too close to it to call.",
        "runner_up": "The quickest of those that are clearly slower.",
        "time_ms": "The time of one call of the best, in milliseconds. It moves with the machine.",
        "variants": "How many variants were tried.",
        "note": "The variants that could not be ranked, and why.",
    },
    figures=("best", "tied_with", *SPEEDUPS, "time_ms"),
    naming=(FAMILY, SHAPE),
)
_REMARK = (
    "Brackets hold the 95% interval. Two variants are tied if that of their ratio holds 1, or if they are within "
    f"{MIN_LEAD - 1:.0%}."
)


def answers(tables: Tables) -> Iterator[Found]:
    yield _GUIDE
    rows = frames.completed(tables.get("best"), (FAMILY, SHAPE, "best", "tied_with", BASELINE), ["time_ms"])
    lines = []
    for place, own in frames.places(rows):
        for row in own.to_dict("records"):
            gain = best.speedup(row)  # type: ignore[arg-type]
            parts = (
                duration(row["time_ms"]) if row["best"] else "",
                f"speed-up {gain} over {row[BASELINE]}" * bool(gain),
                best.ties(row, MAX_NAMES),  # type: ignore[arg-type]
                row["note"],
                f"flagged {row['flags']}" * bool(row["flags"]),
            )
            question = ", ".join(filter(None, [row[FAMILY], row[SHAPE]])) + place
            lines.append(Line(question, row["best"] or "None", "; ".join(filter(None, parts)) + "."))
    yield Answer("Best variant", lines, _REMARK, rank=-10, max_lines=MAX_RACES)
