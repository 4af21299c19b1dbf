"""`profile.csv` with a row for each function or layer, and the flame graphs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from steadybench.explain.closing import titles
from steadybench.explain.flame import Flame, as_svg
from steadybench.explain.job import PARTS, STACKS
from steadybench.explain.suite import NAME, PART_COLUMNS, POINT_COLUMNS
from steadybench.files.atomic import write_atomically
from steadybench.records.index import Row
from steadybench.report.rows import UNTIMED_COLUMNS
from steadybench.report.tables import write_csv
from steadybench.traces.stacks import Frame, Stack

FLAME_GRAPH = f"{NAME}_flamegraph.svg"
COLUMNS = ("case", "device", *POINT_COLUMNS, *PART_COLUMNS, "call_ms", "profiler", "profiler_pct", "left_pct")


def _flame(title: str, stacks: Sequence) -> Flame:
    ms: dict[Stack, list[float]] = defaultdict(lambda: [0.0])
    for frames, own_ms in stacks:
        ms[tuple(Frame(*frame) for frame in frames)][0] += own_ms
    return Flame(title, ["one call"], ms)


def export(rows: Sequence[Row], results: Path) -> None:
    """It replaces the merge's table, which has a row for each point."""
    points = [row.cells for row in rows]
    parts = ({**cells, **part} for cells in points for part in cells.get(PARTS) or [{}])
    write_csv(results / f"{NAME}.csv", parts, (*COLUMNS, *UNTIMED_COLUMNS, "flags"))
    named = zip(titles(points), points, strict=True)
    if flames := [_flame(title, cells[STACKS]) for title, cells in named if cells.get(STACKS)]:
        write_atomically(results / FLAME_GRAPH, as_svg(flames))
    else:
        (results / FLAME_GRAPH).unlink(missing_ok=True)
