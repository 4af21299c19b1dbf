"""Times the sides that `steadybench compare` was given."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from steadybench.cli.compare_choices import Choice
from steadybench.cli.compare_flags import config_for
from steadybench.cli.compare_sides import side_for, subjects_for
from steadybench.compare import recorded
from steadybench.compare.heats import LiveHeats, Rows, by_sides, match_sides
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import SIDES, Comparison, Match, match_points
from steadybench.compare.sides import COMMANDS, Side
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.products import FOLDER
from steadybench.pipeline.found import tell_of_idle_gpus
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner

CLEAR_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class Workplace:
    """What the sides of one command share. Their folders last as long as it does."""

    config: dict[str, Any]
    bench: Bench
    scratch: Path
    store: Path  # for converted weights

    def side(self, args: argparse.Namespace, chosen: Choice, folder: str) -> Side:
        return replace(side_for(args, chosen, self.config, self.scratch / folder), store=self.store)


@dataclass(frozen=True)
class Timed:
    """A comparison of two sides that has its verdicts."""

    sides: Sequence[Side]
    matches: Sequence[Match]
    rows: Sequence[Comparison]  # one for each point of `matches`, in order
    alone: Sequence[Comparison]  # the points that only one side has
    remarks: Sequence[str]


@contextlib.contextmanager
def workplace(args: argparse.Namespace) -> Iterator[Workplace]:
    config = config_for(args)
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="steadybench-compare-"))
        ).resolve()
        log = stack.enter_context(_open_log(args.log)) if args.log else None
        bench = Bench(Device.named(args.device or config["devices"][0]), config["timeout_s"], log)
        tell_of_idle_gpus([bench.device])
        # A workflow's conversions serve here too. Without one, nothing large is left behind.
        store = work if (work := args.records / "work").joinpath(FOLDER).is_dir() else scratch
        yield Workplace(config, bench, scratch, store)


def comparison_for(
    args: argparse.Namespace, bench: Bench, sides: Sequence[Side], kind: type[LiveComparison] = LiveComparison
) -> LiveComparison:
    return kind(
        Runner(bench),
        args.budget,
        args.threshold / 100,
        args.alternate,
        memory_threshold=args.memory_threshold / 100,
        tolerance=args.tolerance,
        ignore_outputs=args.ignore_outputs,
        trees=[side.tree for side in sides if side.tree],
    )


def time_two(args: argparse.Namespace, choices: Sequence[Choice], place: Workplace) -> Timed:
    sides = _sides(args, choices, place)
    matches, alone = match_points(*subjects_for(args, sides, place.bench))
    comparison = comparison_for(args, place.bench, sides)
    rows = _run(comparison, matches, [chosen.name for chosen in choices], args.records)
    return Timed(sides, matches, rows, alone, _remarks(comparison, rows, sides[0]))


def time_many(
    args: argparse.Namespace, choices: Sequence[Choice], names: Sequence[str], place: Workplace
) -> tuple[Rows, list[str]]:
    sides = _sides(args, choices, place)
    matches, alone = match_sides(subjects_for(args, sides, place.bench))
    comparison = comparison_for(args, place.bench, sides, LiveHeats)
    rows = _run(comparison, matches, names, args.records)
    return by_sides(matches, rows, alone), _remarks(comparison, rows, sides[0])


def _sides(args: argparse.Namespace, choices: Sequence[Choice], place: Workplace) -> list[Side]:
    sides = [place.side(args, chosen, letter.lower()) for chosen, letter in zip(choices, SIDES, strict=False)]
    for side in sides[:-1] if args.same_cases else ():
        side.take_cases_of(sides[-1])
    return sides


def _run(
    comparison: LiveComparison, matches: Sequence[Match], names: Sequence[str], results: Path
) -> list[Comparison]:
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            comparison.on_progress = partial(_show_progress, "points" if len(names) == 2 else "comparisons")
            stack.callback(print, CLEAR_LINE, end="", file=sys.stderr, flush=True)
        return recorded.run_recorded(comparison, matches, names, results)


def _remarks(comparison: LiveComparison, rows: Sequence[Comparison], side: Side) -> list[str]:
    where = f" on {comparison.runner.bench.device.name}" * (side.kind != COMMANDS)
    remarks = [
        f"Took {comparison.spent_s:.0f} s of a {comparison.budget_s:g} s budget{where}, with a threshold of "
        f"{comparison.threshold * 100:g}%. The intervals hold together with 95% confidence."
    ]
    unchecked = len({row.name for row in rows if row.ratio is not None and not row.checked})
    if side.kind == COMMANDS:
        remarks.append("The times leave out the start of the shell. The output is what a command prints.")
    elif unchecked:
        remarks.append(f"Timed without a check of the output: {unchecked} point{'s' * (unchecked != 1)}.")
    return remarks


def _open_log(path: Path) -> IO[bytes]:
    try:
        return path.open("a+b")
    except OSError as error:
        raise BenchmarkError(
            f"{path}: cannot be written ({error.strerror}). Give --log a plain file."
        ) from error


def _show_progress(what: str, spent_s: float, rows: Sequence[Comparison]) -> None:
    undecided = sum(row.verdict == "inconclusive" for row in rows)
    print(
        f"{CLEAR_LINE}{spent_s:.0f} s: {undecided} of {len(rows)} {what} open",
        end="",
        file=sys.stderr,
        flush=True,
    )
