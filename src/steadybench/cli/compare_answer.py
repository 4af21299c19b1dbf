"""From the arguments of `steadybench compare` to its answer."""

import argparse
from collections.abc import Sequence

from steadybench.cli.compare_choices import Choice, choices_of
from steadybench.cli.compare_live import time_two, workplace
from steadybench.cli.compare_stored import from_folders
from steadybench.compare.gate import gate_failures
from steadybench.compare.points import Comparison
from steadybench.compare.render import Answer
from steadybench.compare.sides import RESULTS
from steadybench.errors import BenchmarkError


def answer_for(args: argparse.Namespace) -> Answer:
    choices = choices_of(args)
    if choices[0].kind == RESULTS:
        return _answer(args, choices, *from_folders(args, [chosen.target for chosen in choices]))
    with workplace(args) as place:  # the sides' folders go when this ends
        timed = time_two(args, choices, place)
        return _answer(args, choices, [*timed.rows, *timed.alone], timed.remarks)


def _answer(
    args: argparse.Namespace, choices: Sequence[Choice], rows: Sequence[Comparison], remarks: Sequence[str]
) -> Answer:
    if not rows:
        raise BenchmarkError("no point is left to compare. Check --filter, --modes and the config.")
    if all(row.ratio is None for row in rows):
        remarks = ["No point was timed on both sides."]
    failures = gate_failures(rows, args.threshold / 100) if args.gate else ()
    return Answer((choices[0].name, choices[1].name), rows, remarks, failures)
