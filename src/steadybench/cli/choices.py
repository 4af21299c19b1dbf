"""What `table` and `plot` share: their options, and finding the table."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import nearest
from steadybench.files.terminal import printable, shown
from steadybench.pipeline import RESULTS
from steadybench.pipeline.registry import SUITES, TABLES
from steadybench.report.custom.choices import ALIASES, FORMATS, ROLES, SETTINGS, Choices


def _label(given: str) -> tuple[str, str]:
    column, equals, heading = given.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected COLUMN=TEXT, got {given!r}")
    return column, heading


def add_choices(parser: argparse.ArgumentParser, kind: str, without_out: str) -> None:
    add, suffixes = parser.add_argument, ", ".join(f".{suffix}" for suffix in FORMATS[kind])
    add("table", metavar="TABLE", help="a name such as decode or summary, or the path of any CSV file")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add(
        "-o",
        "--out",
        "--output",
        type=Path,
        default=[],
        metavar="FILE",
        help=f"{suffixes}; {without_out}",
        **several,
    )
    for name, setting in SETTINGS[kind].items():
        flags = [
            f"--{each.replace('_', '-')}" for each in (name, *(a for a in ALIASES if ALIASES[a] == name))
        ]
        flags += [f"-{name}"] * (len(name) == 1)
        if setting.default is True:
            add(f"--no-{name}", dest=name, action="store_false", help=f"leave out {setting.help}")
        elif name == "labels":
            add(*flags, type=_label, metavar="COLUMN=TEXT", help=setting.help, **several)
        elif name == "filter" or setting.default == []:
            add(*flags, metavar="COLUMN" if name in ROLES else "TEXT", help=setting.help, **several)
        else:
            add(*flags, metavar="COLUMN" if name in ROLES else None, help=setting.help)
    add("--results", type=Path, default=RESULTS, metavar="FOLDER", help="where to look for TABLE (results)")


def choices_from(args: argparse.Namespace, kind: str) -> Choices:
    given = vars(args) | {"labels": args.labels and dict(args.labels)}
    parsed = {}
    for name, setting in SETTINGS[kind].items():
        try:
            parsed[name] = setting.default if given[name] is None else setting.parse(given[name])
        except ValueError as error:
            raise BenchmarkError(f"--{name.replace('_', '-')}: {error}.") from error
    return Choices(**parsed, from_flags=True)


def checked(outputs: Sequence[Path], kind: str) -> list[Path]:
    for path in outputs:
        if path.suffix[1:] not in FORMATS[kind]:
            suffixes = ", ".join(f".{suffix}" for suffix in FORMATS[kind])
            raise BenchmarkError(
                f"{printable(str(path))}: the suffix gives the format. Use one of {suffixes}."
            )
    return list(dict.fromkeys(path.expanduser() for path in outputs))


def find_table(given: str, results: Path, outputs: Sequence[Path]) -> Path:
    path, results = Path(os.path.expanduser(given)), results.expanduser()
    named = [] if path.suffix or os.sep in given else [results / f"{given}.csv"]
    for found in (*named, path, results / path):
        if os.path.exists(found) and not os.path.isdir(found):
            if any(os.path.realpath(output) == os.path.realpath(found) for output in outputs):
                raise BenchmarkError(f"{printable(str(found))} is the table itself. Give --out another name.")
            return found
    there = sorted(each.stem for each in results.glob("*.csv"))
    if given in (*SUITES, *TABLES):
        fix = f"Make it with `steadybench run {RESULTS / given}.csv`, or give --results."
    elif there:
        fix = f"Did you mean `{nearest(path.stem, there)}`? {results} has {', '.join(there)}."
    else:
        fix = f"{results} has no tables: give the path of a CSV file, or --results."
    raise BenchmarkError(printable(f"no table {shown(given)}. {fix}"))


def write(kind: str, source: Path, choices: Choices, outputs: Sequence[Path]) -> None:
    from steadybench.pipeline import chosen

    # As in the workflow, colours go by this table alone: an earlier config may have left the others.
    notes = chosen.write(kind, chosen.selected(source, choices), outputs, beside=())
    print(printable(f"Wrote {', '.join(map(str, outputs))}"))
    tell_notes(choices, notes)


def tell_notes(choices: Choices, notes: Sequence[str]) -> None:
    if notes and not choices.notes:
        print(printable(f"For your caption: {' '.join(notes)}"), file=sys.stderr)
