"""Make the tables, plots and page from the records of one or several results folders.

It needs no weights and no config, measures nothing, and writes only under --out.
"""

import argparse
import sys
from datetime import UTC, date, datetime, time
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Setting, parse_section
from steadybench.pipeline import made_file
from steadybench.pipeline.config import PLOT_FORMATS, SCHEMA
from steadybench.pipeline.gather import Folder, combined
from steadybench.pipeline.merge import environments, write_suite
from steadybench.pipeline.registry import PLOTS, SUITES, TABLES, plots_of, with_derived
from steadybench.plugin.kinds import Derived


def _moment(text: str) -> str:
    """As records spell it. A day counts to its end."""
    try:
        moment = datetime.now(UTC) if text == "now" else datetime.fromisoformat(text)
        if len(text) <= len(date.max.isoformat()) and text != "now":
            moment = datetime.combine(moment, time.max)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"expected `now`, 2026-01-31 or 2026-01-31T14:00, got {text!r}"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="a folder that holds `records/`")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where to write; it is made if need be")
    add("--formats", nargs="+", choices=PLOT_FORMATS, default=[], help="of the plots, besides png")
    add(
        "--as-of",
        type=_moment,
        metavar="TIME",
        help="show each point's last result up to this UTC time or `now`, even if it has left the config",
    )


def _results_folder(given: Path) -> Path:
    """The project's folder, or `records/` itself, will do too."""
    path = given.expanduser()
    if not path.is_dir():
        raise BenchmarkError(f"{given}: no such folder. Give the one that holds `records/`.")
    near = (path, path / "results", *([path.resolve().parent] if path.resolve().name == "records" else []))
    return next((folder for folder in near if (folder / "records").is_dir()), path)


def main(args: argparse.Namespace) -> int:
    from steadybench.pipeline.chosen import make_again
    from steadybench.pipeline.derive import derive, write_page

    paths = {path.resolve(): path for path in map(_results_folder, args.results)}.values()
    folders = {path: Folder(path, args.as_of) for path in paths}
    by_folder = {path: {suite: own.table(suite) for suite in own.suites} for path, own in folders.items()}
    found = combined(by_folder)
    suites = [name for name in dict.fromkeys([*SUITES, *found]) if name in found and found[name].rows]
    if not suites:
        raise BenchmarkError(
            f"{', '.join(map(str, paths))}: no record can be shown. Check the folder and --as-of."
        )
    stored = {name: values for own in reversed(folders.values()) for name, values in own.settings.items()}

    def settings(product: Derived) -> dict[str, object]:
        section = SCHEMA.get(product.section or "", {})
        assert not isinstance(section, Setting)
        given = stored.get(product.section or "", {})
        return parse_section({name: given[name] for name in section if name in given}, section)

    out = args.out.expanduser()
    tables = with_derived(
        suites, lambda suite, name: any(name in row.wanted.cells for row in found[suite].rows)
    )
    for name in tables:
        if name in suites:
            write_suite(out, name, found[name].rows, found[name].columns)
            print(f"{out / name}.csv: {len(found[name].rows):,} row{'s' * (len(found[name].rows) != 1)}")
            # In a workflow's own folder, the next run must merge again.
            if (made := made_file(out / f"{name}.csv")).exists():
                made.unlink()
        else:
            derive(out / f"{name}.csv", tables, settings(TABLES[name]))
    for name in plots_of(tables):
        for suffix in dict.fromkeys(["png", *args.formats]):
            derive(out / f"{name}.{suffix}", tables, settings(PLOTS[name]))
    rows = (row for name in suites for row in found[name].rows)
    chosen = make_again(paths, out, tables, args.formats)
    write_page(out / "report.html", tables, [*chosen, *plots_of(tables)], environments(rows))
    print(f"Wrote {out / 'report.html'}")
    if left_out := sum(table.left_out for own in by_folder.values() for table in own.values()):
        print(
            f"Not shown: {left_out:,} results that a table's own rows replace, or that left it. See --as-of.",
            file=sys.stderr,
        )
    return 0
