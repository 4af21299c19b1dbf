"""What the table at the end of a run shows of a sweep. It works on rows of text."""

from collections.abc import Iterator, Sequence

from steadybench.files.terminal import printable, shortened
from steadybench.models.ablation.columns import MISS
from steadybench.models.layout import COLUMNS, Column, printed, span, text_column
from steadybench.models.standings import Cells, Entry
from steadybench.records.varied import varied_keys

MAX_VALUE = 20  # columns


def key_column(rows: Sequence[Cells]) -> Column | None:
    """The varied keys side by side, in place of names that repeat them. None unless all rows are of the sweep."""
    keys = varied_keys(rows[0])
    if not keys or any(varied_keys(cells) != keys for cells in rows):
        return None
    columns = [text_column(key, [_value(cells[key]) for cells in rows]) for key in keys]
    if span(columns) > COLUMNS // 2:
        return None
    heading, *lines = printed(columns)
    return text_column(heading, lines)


def _value(text: str) -> str:
    """As in the checkpoint's name."""
    return text.lower() if text in ("True", "False") else shortened(printable(text), MAX_VALUE)


def left_out(entries: Sequence[Entry]) -> list[Entry]:
    """The rows of architectures that were skipped everywhere."""
    tried = {each.cells.get("checkpoint") for each in entries if each.status != "skipped"}
    return [each for each in entries if varied_keys(each.cells) and each.cells["checkpoint"] not in tried]


def matching(entries: Sequence[Entry]) -> Iterator[str]:
    if misses := [abs(float(each.cells[MISS])) for each in entries if each.is_timed and each.cells.get(MISS)]:
        yield f"Parameter counts are within {max(misses):.2g}% of their target. The column `adjusted` says how."
