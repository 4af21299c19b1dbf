"""What a run says at its end, and whether it counts as a success."""

from collections.abc import Iterable
from pathlib import Path

from steadybench.pipeline.merge import read_made
from steadybench.pipeline.registry import CALIBRATION
from steadybench.records.result import STATUSES

MAX_LISTED = 20  # causes for each suite


def closing_summary(results: Path, suites: Iterable[str], strict: bool) -> tuple[str, bool]:
    merged = {suite: found for suite in suites if (found := read_made(results / f"{suite}.csv"))}
    lines = []
    for suite, found in merged.items():
        counts = ", ".join(
            f"{found['statuses'][status]} {status}" for status in STATUSES if status in found["statuses"]
        )
        lines.append(f"{results / suite}.csv: {counts}")
        for subject, device, status, cause, count in found["failures"][:MAX_LISTED]:
            lines.append(f"  {status}: {subject} on {device} ({count} point{'s' * (count != 1)}): {cause}")
        if len(found["failures"]) > MAX_LISTED:
            lines.append(f"  and {len(found['failures']) - MAX_LISTED} more, which the table lists")
        if list(found["statuses"]) == ["skipped"]:
            lines.append(f"  skipped: {found['first_note']}")
    failed = any(found["failures"] for found in merged.values())
    asked = [found for suite, found in merged.items() if suite != CALIBRATION] or list(merged.values())
    nothing = bool(asked) and not any("ok" in found["statuses"] for found in asked)
    if failed:
        lines.append(f"The next run tries the failed points again. Logs are in {results / 'logs'}.")
    if nothing:
        lines.append("Nothing was measured.")
    elif failed and strict:
        lines.append("The run fails because `strict` is set.")
    return "\n".join(lines), not (nothing or (failed and strict))
