"""What a run of the model suites says under its table: why to doubt it, and what it lacks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from steadybench.files.terminal import printable, shortened
from steadybench.models import tradeoff
from steadybench.models.ablation.closing import matching
from steadybench.models.layout import MAX_NAME, joined, wrapped
from steadybench.models.names import CHECKPOINT, DTYPE, ENGINE
from steadybench.models.standings import Entry

MAX_SKIPS = 5  # reasons that are listed
_WHEN = ("device", "hardware", "measured_at")


def _points(count: int) -> str:
    return f"{count:,} point{'s' * (count != 1)}"


def brief(name: str) -> str:
    """For a sentence. The names of a sweep may differ in any part, so they get more room."""
    return shortened(printable(name), 2 * MAX_NAME if "=" in name else MAX_NAME)


def _doubts(entries: Sequence[Entry], bench: bool) -> Iterator[str]:
    # A batch of one may be in two tables, as one measurement.
    points = {
        (
            each.suite == "prefill",
            each.subject,
            each.context,
            each.batch_size,
            *map(each.cells.get, _WHEN),
        ): each
        for each in entries
        if each.is_timed
    }
    timed = list(points.values())
    names = {each.subject[0] for each in timed}
    if random := sorted({each.subject[0] for each in timed if each.cells.get("weights") == "random"}):
        listed = ", ".join(brief(name) for name in random[:3])
        listed += f" and {len(random) - 3:,} more" if len(random) > 3 else ""
        which = "The weights are random" if len(random) == len(names) else f"Random weights in {listed}"
        yield f"{which}: the times are real, but say nothing of quality."
    flags = [[flag for flag in each.flags if flag != "unpaced"] for each in timed]
    if flagged := sum(map(bool, flags)):
        counts = Counter(flag for own in flags for flag in own).most_common()
        option = "--remeasure" if bench else "--config remeasure=flagged"
        yield (
            f"Flagged: {flagged:,} of {_points(len(timed))} ({', '.join(f'{n:,} {flag}' for flag, n in counts)}). "
            f"To measure them again, add `{option}`."
        )
    if alone := sum("unpaced" in each.flags for each in timed):
        yield f"Timed alone, not in turns: {_points(alone)}. The machine's drift is in those times."


def _skips(entries: Sequence[Entry], listed: Sequence[Entry]) -> Iterator[str]:
    """A line for each reason among `listed`. Reasons that differ only in the dtype that they name are one."""
    skipped: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for each in listed:
        if each.status == "skipped":
            note, dtype = each.cells.get("note", ""), each.subject[DTYPE]
            skipped[tuple(re.split(rf"(?<=has no ){re.escape(dtype)}$", note))].append(each)
    everyone = {each.subject for each in entries}
    for parts, rows in list(skipped.items())[:MAX_SKIPS]:
        own = [list(dict.fromkeys(e.subject[place] for e in rows)) for place in (CHECKPOINT, ENGINE, DTYPE)]
        what = "No quality" if all(each.suite == tradeoff.QUALITY for each in rows) else "Skipped"
        reason = joined(own[DTYPE], len(own[DTYPE]), "or").join(parts)
        who = [
            joined([brief(name) for name in names], 4)
            for place, names in enumerate(own)
            if len(names) < len({each[place] for each in everyone})
            and not (place != CHECKPOINT and all(name in reason for name in names))
        ]
        yield f"{what}{' for ' * bool(who)}{', '.join(who)}: {reason}"
    if len(skipped) > MAX_SKIPS:
        yield f"Skipped for {len(skipped) - MAX_SKIPS:,} more reasons."


def doubt_lines(entries: Sequence[Entry], listed: Sequence[Entry], bench: bool) -> Iterator[str]:
    """Of the skipped `entries`, only those in `listed` are named."""
    for doubt in (*matching(entries), *_doubts(entries, bench), *_skips(entries, listed)):
        yield from wrapped(doubt)
