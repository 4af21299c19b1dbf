"""Lay a table out for a paper, with each figure rounded to what its interval supports.

What you do not choose is chosen to suit the table. Rows are never averaged.
"""

import argparse

from steadybench.cli.choices import add_choices, checked, choices_from, find_table, tell_notes, write
from steadybench.errors import BenchmarkError
from steadybench.report.custom.choices import FORMAT_ALIASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choices(parser, "tables", "without it, the table is printed")
    parser.add_argument("--format", choices=("md", "tex", *FORMAT_ALIASES), help="of what is printed (md)")


def main(args: argparse.Namespace) -> int:
    choices, outputs = choices_from(args, "tables"), checked(args.out, "tables")
    source, format = (
        find_table(args.table, args.results, outputs),
        FORMAT_ALIASES.get(args.format, args.format),
    )
    if format and any(path.suffix != f".{format}" for path in outputs):
        raise BenchmarkError("a file's suffix gives its format. Leave out --format, or --out.")
    if outputs:
        write("tables", source, choices, outputs)
        return 0
    from steadybench.pipeline.chosen import selected
    from steadybench.report.custom.grid import lay_out
    from steadybench.report.custom.writing import as_text

    grid = lay_out(selected(source, choices))
    print(as_text(grid, format or "md", source.stem, choices.notes), end="")
    tell_notes(choices, grid.notes)
    return 0
