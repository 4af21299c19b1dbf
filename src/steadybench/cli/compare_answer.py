"""From the arguments of `steadybench compare` to its answer."""

import argparse
from collections.abc import Sequence

from steadybench.cli.compare_choices import Choice, choices_of
from steadybench.cli.compare_explain import check_explain_flags, explained
from steadybench.cli.compare_live import time_many, time_two, workplace
from steadybench.cli.compare_stored import from_folders
from steadybench.compare.gate import gate_failures
from steadybench.compare.points import SIDES, Comparison
from steadybench.compare.ranking import rank, told_apart
from steadybench.compare.render import FAILING, Answer
from steadybench.compare.render_ranking import Rankings
from steadybench.compare.sides import RESULTS
from steadybench.errors import BenchmarkError

NO_POINT = "no point is left to compare. Check --filter, --modes and the config."


def answer_for(args: argparse.Namespace) -> Answer | Rankings:
    choices = choices_of(args)
    check_explain_flags(args, len(choices))
    if len(choices) > 2:
        return _rankings(args, choices)
    if choices[0].kind == RESULTS:
        rows, remarks = from_folders(args, [chosen.target for chosen in choices])
        return explained(args, _answer(args, choices, rows[0, 1], remarks))
    with workplace(args) as place:  # the sides' folders go when this ends
        timed = time_two(args, choices, place)
        answer = _answer(args, choices, [*timed.rows, *timed.alone], timed.remarks)
        return explained(args, answer, place.bench, timed.matches)


def _answer(
    args: argparse.Namespace, choices: Sequence[Choice], rows: Sequence[Comparison], remarks: Sequence[str]
) -> Answer:
    if not rows:
        raise BenchmarkError(NO_POINT)
    if all(row.ratio is None for row in rows):
        remarks = ["No point was timed on both sides."]
    failures = gate_failures(rows, args.threshold / 100) if args.gate else ()
    return Answer((choices[0].name, choices[1].name), rows, remarks, failures)


def _rankings(args: argparse.Namespace, choices: Sequence[Choice]) -> Rankings:
    names = told_apart([chosen.name for chosen in choices])
    if choices[0].kind == RESULTS:
        rows, remarks = from_folders(args, [chosen.target for chosen in choices])
    else:
        with workplace(args) as place:
            rows, remarks = time_many(args, choices, names, place)
    if not any(rows.values()):
        raise BenchmarkError(NO_POINT)
    if all(row.ratio is None for own in rows.values() for row in own):
        remarks = []
    failures = [
        f"{SIDES[side]} against A: {failure}"
        for side in range(1, len(names) if args.gate else 0)
        for failure in gate_failures(rows[0, side], args.threshold / 100)
    ]
    return Rankings(names, rank(rows, names), remarks, failures)


def exit_status(args: argparse.Namespace, answer: Answer | Rankings) -> int:
    """Among more than two sides, or among commands, none is a baseline that may be broken."""
    if isinstance(answer, Rankings):
        rows = [row for point in answer.points for row in point.comparisons.values()]
        failed = any(point.failed for point in answer.points)
    else:
        rows = list(answer.rows)
        failing = (*FAILING, "fixed", "both_fail") if args.commands else FAILING
        failed = any(row.verdict in failing for row in rows)
    undecided = any(row.verdict == "inconclusive" for row in rows) or all(row.ratio is None for row in rows)
    return int(failed or bool(answer.gate_failures) or (args.fail_on_inconclusive and undecided))
