"""Plot a table for a paper, with error bars and text that stays editable.

What you do not choose is chosen to suit the table. Rows are never averaged.
"""

import argparse
from pathlib import Path

from steadybench.cli.choices import add_choices, checked, choices_from, find_table, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choices(parser, "plots", "by default TABLE_plot.pdf")


def main(args: argparse.Namespace) -> int:
    choices, outputs = choices_from(args, "plots"), checked(args.out, "plots")
    source = find_table(args.table, args.results, outputs)
    write("plots", source, choices, outputs or [Path(f"{source.stem}_plot.pdf")])
    return 0
