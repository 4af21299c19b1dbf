"""What a bisection found, as text and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from steadybench.compare.commits.bisection import FOUND, HIDDEN, NONE, SPREAD, Culprit, Finding
from steadybench.compare.commits.line import Commit, counted
from steadybench.compare.outputs import DIFFER
from steadybench.compare.render import point_label
from steadybench.files.terminal import printable
from steadybench.measure.suite import Json
from steadybench.report.units import duration
from steadybench.stats.verdicts import Estimate

MAX_LISTED = 12


def ratio_text(estimate: Estimate) -> str:
    """As in "1.051 (1.043 to 1.059)"."""
    interval = estimate.interval
    return f"{estimate.ratio:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def listed(lines: Sequence[str]) -> list[str]:
    more = len(lines) - MAX_LISTED
    return [f"  {line}" for line in (*lines[:MAX_LISTED], *[f"and {more} more"] * (more > 0))]


def _name(culprit: Culprit) -> str:
    commits = culprit.step.commits
    return culprit.commit.title if culprit.commit else f"one of {commits[0].short}..{commits[-1].short}"


def _remarks(culprit: Culprit, file: str) -> list[str]:
    last, row = culprit.step.commits[-1], culprit.row
    remarks = []
    if culprit.merged_by:
        remarks.append(f"{last.short} came in with the merge {culprit.merged_by.title}.")
    elif len(last.parents) > 1:
        remarks.append(f"{last.short} is a merge, and no single commit that it merges explains the slowdown.")
    if culprit.edits_cases:
        remarks.append(
            f"{last.short} edits {file} itself, so the benchmark may have changed, and not the speed of the code "
            "under test. --same-cases times every commit with one version."
        )
    if row.outputs == DIFFER:
        remarks.append(f"The outputs differ before (A) and at {last.short} (B): {row.outputs_note}.")
    if "contended" in row.note:
        remarks.append("Other programs took the cores in most of its pairs, so its ratio may be off.")
    return remarks


def _verdict(finding: Finding, threshold: float) -> list[str]:
    point, culprits = point_label(finding.end.row), finding.culprits
    suspects = listed([commit.title for commit in finding.suspects])
    shares = listed(
        [f"{_name(c)}: {ratio_text(c.step.estimate)}, {c.share:.0%} of the slowdown" for c in culprits]
    )
    if finding.outcome in (FOUND, HIDDEN):
        step, row = culprits[0].step, culprits[0].row
        times = f"{duration(row.a_ms or 0)} to {duration((row.a_ms or 0) * step.estimate.ratio)}"
        figures = f"{ratio_text(step.estimate)}, from {times}, in {step.pairs} fresh pairs."
        others = ["Other commits add to it:", *shares[1:]] if shares[1:] else []
        if finding.outcome == FOUND:
            return [f"{_name(culprits[0])} made {point} slower.", f"Against its parent: {figures}", *others]
        cause = f"One of these {counted(finding.suspects)} made {point} slower. Only the last of them runs:"
        return [cause, *suspects, f"Against {step.commits[0].short}: {figures}", *others]
    if finding.outcome == SPREAD:
        confirmed = (
            "These are confirmed:" if culprits else f"None was confirmed to add {threshold:.3g}% by itself."
        )
        return [f"The slowdown of {point} is spread over several commits. {confirmed}", *shares]
    if finding.outcome == NONE:
        return [f"No slowdown: at no point is BAD {threshold:.3g}% slower than GOOD, so no commit is named."]
    if not finding.end.is_slower:
        advice = " Allow more time with --budget, or change --threshold." * finding.end.is_open
        return [f"Undecided whether BAD is {threshold:.3g}% slower than GOOD, so no commit is named.{advice}"]
    cause = f"Undecided which commit made {point} slower. Allow more time with --budget. The likeliest:"
    return [cause, *suspects, *["Confirmed so far:"] * bool(shares), *shares]


def as_text(finding: Finding, file: str, threshold: float, closing: str) -> str:
    line, end = finding.line, finding.end
    lines = [
        f"GOOD: {line[0].title}",
        f"BAD:  {line[-1].title}, {counted(line[1:])} later",
        f"BAD against GOOD: {ratio_text(end.estimate)} at {point_label(end.row)}.",
        "",
        *_verdict(finding, threshold * 100),
        *(remark for culprit in finding.culprits for remark in _remarks(culprit, file)),
        *["", "These do not run, and were stepped over:"] * bool(finding.broken),
        *listed([f"{each.commit.short}: {each.cause}" for each in finding.broken]),
        "",
        *finding.notes,
        closing,
    ]
    return "".join(f"{printable(line)}\n" for line in lines)


def _figures(estimate: Estimate | None) -> Json:
    low, high = (estimate and estimate.interval) or (None, None)
    return {"ratio": estimate and estimate.ratio, "ci_low": low, "ci_high": high}


def _hashes(commits: Sequence[Commit]) -> list[str]:
    return [commit.hash for commit in commits]


def _described(culprit: Culprit | None) -> Json:
    commit = culprit and culprit.commit
    return {
        "commit": commit and commit.hash,
        "subject": commit and commit.subject,
        "against": culprit and culprit.step.commits[0].hash,
        **_figures(culprit.step.estimate if culprit else None),
        "pairs": culprit and culprit.step.pairs,
        "share": culprit and culprit.share,
        "outputs": culprit and culprit.row.outputs,
        "edits_cases": culprit and culprit.edits_cases,
        "merged_by": culprit and culprit.merged_by and culprit.merged_by.hash,
    }


def as_json(finding: Finding, file: str) -> str:
    row, culprits = asdict(finding.end.row), finding.culprits
    found = {
        **_described(culprits[0] if finding.outcome in (FOUND, HIDDEN) else None),
        "outcome": finding.outcome,
        **{name: row[name] for name in ("case", "params", "mode")},
        "good": finding.line[0].hash,
        "bad": finding.line[-1].hash,
        "whole": _figures(finding.end.estimate),
        "culprits": [{**_described(each), "among": _hashes(each.step.commits[1:])} for each in culprits],
        "suspects": _hashes(finding.suspects),
        "skipped": [{"commit": each.commit.hash, "cause": each.cause} for each in finding.broken],
        "notes": [*(remark for each in culprits for remark in _remarks(each, file)), *finding.notes],
    }
    return json.dumps(found, indent=2) + "\n"
