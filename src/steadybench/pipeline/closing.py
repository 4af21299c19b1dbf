"""What a run says at its end, and whether it counts as a success."""

import csv
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from steadybench.errors import warn
from steadybench.files.terminal import printable
from steadybench.measure.suite import resolve
from steadybench.pipeline.merge import merge, read_made
from steadybench.pipeline.registry import CALIBRATION, SUITES, TABLES
from steadybench.plugin.registry import blame
from steadybench.records.manifest import Manifest
from steadybench.records.result import STATUSES
from steadybench.report.tables import as_typed

MAX_LISTED = 20  # causes for each suite


@dataclass(frozen=True)
class Closing:
    answer: str  # as the suites word it
    summary: str  # counts and failures
    success: bool


@contextmanager
def merged_aside(results: Path, manifests: Iterable[Manifest]) -> Iterator[Path]:
    """A temporary folder with tables of the records in `results`, whose own tables and manifests stay as they are."""
    with tempfile.TemporaryDirectory(prefix="steadybench-") as name:
        aside = Path(name)
        (aside / "records").mkdir()
        for folder in filter(Path.is_dir, (results / "records").glob("*")):
            (aside / "records" / folder.name).symlink_to(folder.resolve())
        for manifest in manifests:
            merge(manifest, aside)
        yield aside


def _rows(table: Path) -> list[dict[str, str]]:
    with table.open(newline="", encoding="utf-8") as file:
        return [{name: as_typed(text) for name, text in row.items()} for row in csv.DictReader(file)]


@contextmanager
def _excused(function: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # the tables are written, and the run stands
        warn(printable(blame(f"the closing table {function}", error)))


def _answer(folder: Path, suites: Iterable[str], derived: Iterable[str], bench: bool) -> str:
    by_function = defaultdict(list)
    for suite in suites:
        if function := SUITES[suite].closing:
            by_function[function].append(suite)
    lines: list[str] = []
    for function, names in by_function.items():
        with _excused(function):
            tables = {name: _rows(folder / f"{name}.csv") for name in names}
            lines += [printable(line) for line in resolve(function)(tables, bench)]
    for name in derived:
        if function := TABLES[name].closing:
            with _excused(function):
                own = [printable(line) for line in resolve(function)(_rows(folder / f"{name}.csv"))]
                lines += [""] * bool(lines and own) + own
    return "\n".join(lines).lstrip("\n")


def closing(
    results: Path,
    tables: Collection[str],
    strict: bool,
    report: Path | None = None,
    aside: Path | None = None,
) -> Closing:
    """Of `tables`, which must be this run's. With `aside` they are there, for `steadybench bench`."""
    folder = aside or results
    derived = [name for name in tables if name in TABLES]
    suites = [name for name in tables if name not in TABLES]
    merged = {suite: found for suite in suites if (found := read_made(folder / f"{suite}.csv"))}
    lines = []
    for suite, found in merged.items():
        counts = ", ".join(
            f"{found['statuses'][status]} {status}" for status in STATUSES if status in found["statuses"]
        )
        if not aside or list(found["statuses"]) != ["ok"]:
            lines.append(f"{suite if aside else f'{results / suite}.csv'}: {counts}")
        for subject, device, status, cause, count in found["failures"][:MAX_LISTED]:
            lines.append(f"  {status}: {subject} on {device} ({count} point{'s' * (count != 1)}): {cause}")
        if (unlisted := len(found["failures"]) - MAX_LISTED) > 0:
            lines.append(f"  and {unlisted} more{'' if aside else ', which the table lists'}")
        if list(found["statuses"]) == ["skipped"]:
            lines.append(f"  skipped: {found['first_note']}")
    failed = any(found["failures"] for found in merged.values())
    asked = [found for suite, found in merged.items() if suite != CALIBRATION] or list(merged.values())
    nothing = bool(asked) and not any("ok" in found["statuses"] for found in asked)
    if failed:
        lines.append(f"The next run tries the failed points again. Logs are in {results / 'logs'}.")
    if report:
        lines.append(f"The report, with every plot: {report}")
    if nothing:
        lines.append("Nothing was measured.")
    elif failed and strict:
        lines.append("The run fails because `strict` is set.")
    summary = "\n".join(printable(line.replace("\n", " ")) for line in lines)
    return Closing(
        _answer(folder, merged, derived, bool(aside)), summary, not (nothing or (failed and strict))
    )
