"""A history as the rows of `history.csv`, and as a short answer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from steadybench.compare.commits.blame import listed, ratio_text
from steadybench.compare.commits.history import Curve, History, ratio_of
from steadybench.compare.commits.jobs import UNPACED
from steadybench.compare.commits.kept import Entry
from steadybench.compare.commits.line import Commit, counted
from steadybench.compare.outputs import DIFFER
from steadybench.compare.passed_over import remarks_in
from steadybench.compare.render import params_label, point_label
from steadybench.files.terminal import printable
from steadybench.stats.verdicts import Estimate

COLUMNS = (
    *("commit", "date", "subject", "case", "params", "mode", "status"),
    *("relative", "relative_low", "relative_high", "step", "step_low", "step_high"),
    *("steady_ms", "pairs", "outputs", "relative_to", "note"),
)
OUTLIER = "an outlier: the next commit is back at the earlier level"
Row = dict[str, Any]


def relative(history: History, commit: Commit, entry: Entry) -> Estimate:
    return Estimate(0.0, 0.0) if commit == history.anchor else ratio_of(entry.log_ratios)


def _figures(name: str, estimate: Estimate) -> Row:
    low, high = estimate.interval or (None, None)
    return {name: estimate.ratio, f"{name}_low": low, f"{name}_high": high}


def step_remarks(history: History, curve: Curve, place: int) -> list[str]:
    """What a step must not be read without."""
    before, commit = curve.commits[place - 1 : place + 1]
    versions, hidden = (
        history.jobs.copies.versions,
        history.line.index(commit) - history.line.index(before) - 1,
    )
    outputs = [curve.entries[each].details.get("outputs") == DIFFER for each in (before, commit)]
    return [
        *[f"or at one of the {hidden} before it without a time"] * (hidden > 1),
        *["or at the one before it, which has no time"] * (hidden == 1),
        *[f"it edits {versions.place} itself, so the benchmark may have changed"]
        * versions.differ(before, commit),
        *["the output changes too"] * (outputs[0] != outputs[1]),
    ]


def _timed_cells(history: History, curve: Curve, commit: Commit) -> Row:
    entry, place = curve.entries[commit], curve.commits.index(commit)
    ratio, step = relative(history, commit, entry), curve.shape.steps.get(place)
    own = history.measured[history.anchor].entries.get(curve.row.name)
    anchor_ms = own and own.details.get("a_ms")
    contended = sum(pair.contended for pair in entry.pairs)
    notes = [
        *(step_remarks(history, curve, place) if step else ()),
        *remarks_in(entry.result.notes),
        *[OUTLIER] * (place in curve.shape.outliers),
        *[f"contended in {contended} of {len(entry.pairs)} pairs"] * (contended > len(entry.pairs) / 2),
        *[str(entry.details.get("outputs_note"))] * (entry.details.get("outputs") == DIFFER),
    ]
    return {
        **_figures("relative", ratio),
        **(_figures("step", step) if step else {}),
        "steady_ms": anchor_ms and anchor_ms * ratio.ratio,
        "pairs": len(entry.pairs),
        "outputs": entry.details.get("outputs"),
        "note": "; ".join(notes),
    }


def rows_of(history: History, curves: Sequence[Curve]) -> Iterator[Row]:
    """The oldest commit first. One that has no points at all gets a row for each point of the others."""
    by_name = {curve.row.name: curve for curve in curves}
    points = {
        name: entry.row
        for commit in history.line
        for name, entry in history.measured[commit].entries.items()
        if history.jobs.is_wanted(entry.row)
    }
    for commit in history.line:
        own = history.measured[commit]
        for name, row in points.items():
            result = own.failure or (own.entries[name].result if name in own.entries else None)
            status, note = (result.status, result.notes) if result else ("skipped", "it has no such point")
            yield {
                **{"commit": commit.hash, "date": commit.date, "subject": commit.subject},
                **{"case": row.case, "params": params_label(row), "mode": row.mode},
                **{"status": status, "relative_to": history.anchor.hash, "note": note},
                **(_timed_cells(history, by_name[name], commit) if status == "ok" else {}),
            }


def _drift(history: History, curve: Curve) -> list[str]:
    """What the steps leave unexplained between the two ends."""
    first, last = (
        relative(history, commit, curve.entries[commit]) for commit in (curve.commits[0], curve.commits[-1])
    )
    steps = curve.shape.steps.values()
    rest = last.log_ratio - first.log_ratio - sum(step.log_ratio for step in steps)
    doubt = math.hypot(first.half_width, last.half_width, *(step.half_width for step in steps))
    if abs(rest) - doubt <= math.log1p(history.jobs.threshold):
        return []
    return [f"a drift of {math.exp(rest):.3f} over the range, in changes too small to be steps"]


def _lines(history: History, curve: Curve) -> list[str]:
    lines = [
        "; ".join(
            [
                f"{'slower' if step.log_ratio > 0 else 'faster'} at {curve.commits[place].title}: {ratio_text(step)}",
                *step_remarks(history, curve, place),
            ]
        )
        for place, step in curve.shape.steps.items()
    ]
    lines += [f"an outlier at {curve.commits[place].title}" for place in sorted(curve.shape.outliers)]
    blurs = [
        f"a change of {ratio_text(change)} near {curve.commits[place].short}, too gradual or noisy to pin on a commit"
        for place, change in curve.shape.blurs.items()
    ]
    return [*lines, *(_drift(history, curve) or blurs)]


def as_text(history: History, curves: Sequence[Curve], closing: Sequence[str]) -> str:
    line, versions = history.line, history.jobs.copies.versions
    lines = [
        f"{counted(line)} from {line[0].short} to {line[-1].short}, paced by {history.anchor.short}.",
        "",
    ]
    flat = []
    for curve in curves:
        if own := _lines(history, curve):
            lines += [f"{point_label(curve.row)}:", *listed(own)]
        else:
            flat.append(point_label(curve.row))
    if flat:
        where = ", ".join(flat) if len(flat) <= 3 else f"{len(flat)} points"
        lines.append(f"No step of {history.jobs.threshold * 100:.3g}% in {where}.")
    failed = {
        row["commit"][: len(line[0].short)]: row["note"]
        for row in rows_of(history, curves)
        if row["status"] != "ok"
    }
    if failed:
        is_anchors = any(f"{history.anchor.short} {UNPACED}" in cause for cause in failed.values())
        advice = "Another --anchor may give them one" if is_anchors else "--retry-failed tries them again"
        lines += ["", f"These lack a time at some point. {advice}:"]
        lines += listed([f"{commit}: {cause}" for commit, cause in failed.items()])
    notes = list(history.notes)
    if versions.shared and versions.are_several:
        notes.append(
            f"Every commit was timed with {versions.newest_name} version of {versions.place}, so edits to that do "
            "not show. If it holds the code under test, add --own-cases."
        )
    elif versions.is_uncommitted and versions.are_several and history.jobs.copies.holds_cases:
        notes.append(f"Each commit ran its own {versions.place}; --same-cases takes the working tree's.")
    return "".join(f"{printable(line)}\n" for line in [*lines, "", *notes, *closing])
