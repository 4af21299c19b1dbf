"""Times the sides that `steadybench compare` was given."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from steadybench.cli.compare_choices import Choice
from steadybench.cli.compare_flags import config_for
from steadybench.cli.compare_sides import side_for, subjects_for
from steadybench.compare import recorded
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import Comparison, Match, match_points
from steadybench.compare.sides import Side
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.products import FOLDER
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner


@dataclass(frozen=True)
class Workplace:
    """What the sides of one command share. Their folders last as long as it does."""

    config: dict[str, Any]
    bench: Bench
    scratch: Path
    store: Path  # for converted weights

    def side(self, chosen: Choice, folder: str) -> Side:
        return replace(side_for(chosen, self.config, self.scratch / folder), store=self.store)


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
        # A workflow's conversions serve here too. Without one, nothing large is left behind.
        store = work if (work := args.records / "work").joinpath(FOLDER).is_dir() else scratch
        yield Workplace(config, bench, scratch, store)


def comparison_for(args: argparse.Namespace, bench: Bench) -> LiveComparison:
    return LiveComparison(
        Runner(bench),
        args.budget,
        args.threshold / 100,
        args.alternate,
        memory_threshold=args.memory_threshold / 100,
    )


def time_two(args: argparse.Namespace, choices: Sequence[Choice], place: Workplace) -> Timed:
    sides = [place.side(chosen, letter) for chosen, letter in zip(choices, "ab", strict=True)]
    if args.same_cases:
        sides[0].take_cases_of(sides[1])
    matches, alone = match_points(*subjects_for(args, sides, place.bench))
    comparison = comparison_for(args, place.bench)
    with contextlib.ExitStack() as stack:
        if sys.stderr.isatty():
            comparison.on_progress = _show_progress
            stack.callback(print, "\r\x1b[K", end="", file=sys.stderr, flush=True)
        rows = recorded.run_recorded(comparison, matches, (choices[0].name, choices[1].name), args.records)
    remarks = [
        f"Took {comparison.spent_s:.0f} s of a {args.budget:g} s budget on {place.bench.device.name}, "
        f"with a threshold of {args.threshold:g}%. The intervals hold together with 95% confidence."
    ]
    if unchecked := sum(row.ratio is not None and not row.checked for row in rows):
        remarks.append(f"Timed without a check of the output: {unchecked} point{'s' * (unchecked != 1)}.")
    return Timed(sides, matches, rows, alone, remarks)


def _open_log(path: Path) -> IO[bytes]:
    try:
        return path.open("a+b")
    except OSError as error:
        raise BenchmarkError(
            f"{path}: cannot be written ({error.strerror}). Give --log a plain file."
        ) from error


def _show_progress(spent_s: float, rows: Sequence[Comparison]) -> None:
    undecided = sum(row.verdict == "inconclusive" for row in rows)
    print(
        f"\r\x1b[K{spent_s:.0f} s: {undecided} of {len(rows)} points open",
        end="",
        file=sys.stderr,
        flush=True,
    )
