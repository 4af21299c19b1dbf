"""`steadybench history`: each commit of a line against one anchor, and the steps in those ratios."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from steadybench.compare.commits.jobs import Jobs, More, more_until
from steadybench.compare.commits.kept import Entry, Kept, Measured, Memory
from steadybench.compare.commits.line import Commit, NotRunning, commit_named
from steadybench.compare.passed_over import remarks_in
from steadybench.compare.points import Comparison
from steadybench.compare.render import point_label
from steadybench.errors import BenchmarkError
from steadybench.stats.pacing import Draw, estimate, is_enough
from steadybench.stats.steps import Shape, shape_of
from steadybench.stats.verdicts import Estimate

FIRST_PAIRS = 9  # at most, before all commits have had theirs
FURTHER_PAIRS, MAX_PAIRS = 4, 30  # at a time and in all, for a commit beside a doubtful step
MIN_PRECISION = 0.005
ANCHOR_TRIES = 8


def ratio_of(log_ratios: Sequence[float]) -> Estimate:
    return estimate([Draw(each, False, 0) for each in log_ratios])


def has_first_pairs(log_ratios: Sequence[float], threshold: float) -> bool:
    draws = [Draw(each, False, 0) for each in log_ratios]
    return len(draws) >= FIRST_PAIRS or is_enough(draws, max(threshold, MIN_PRECISION))


@dataclass(frozen=True)
class Curve:
    """One point, at the commits where it has a time."""

    row: Comparison
    entries: Mapping[Commit, Entry]
    shape: Shape  # whose places count those commits

    @property
    def commits(self) -> list[Commit]:
        return list(self.entries)


@dataclass
class History:
    """`run` measures what no record holds. Then `measured` has the anchor and every commit of the line."""

    jobs: Jobs
    line: Sequence[Commit]
    say: Callable[[str], None]
    retry: bool = False  # whether what failed before is tried again
    measured: dict[Commit, Measured] = field(default_factory=dict)
    fresh: set[Commit] = field(default_factory=set)  # those that this run measured
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._kept, self._memory = Kept(self.jobs), Memory(self.jobs.results, self.jobs.copies.versions.place)
        self.anchor = self.line[0]
        self._failure: NotRunning | None = None  # of the anchor that was last tried

    def run(self, anchor: Commit | None) -> list[Curve]:
        self._choose_anchor(anchor)
        self._memory.anchor = self.anchor.hash
        self._memory.save()
        for number, commit in enumerate(self.line, 1):
            if commit != self.anchor and self._bring_up_to_date(commit):
                self.say(f"{number} of {len(self.line)}: {commit.short} {self._summary(commit)}")
        while wanted := self._doubtful(curves := self._curves()):
            for commit, names in wanted.items():
                self._measure(commit, more_until(lambda own: len(own) >= FURTHER_PAIRS), names)
                self.say(f"more pairs: {commit.short} {self._summary(commit, names)}")
        self._memory.settled |= {
            Memory.mark(self.anchor, *each) for curve in curves for each in curve.entries.items()
        }
        self._memory.save()
        self.jobs.borrowed |= self._memory.borrowed & self._kept.read
        for entry in (entry for curve in curves for entry in curve.entries.values()):
            self.jobs.unseen.update(remarks_in(entry.result.notes))
        self.notes += self.jobs.warnings
        return curves

    def _choose_anchor(self, given: Commit | None) -> None:
        """The remembered one. Else the oldest commit, unless the newest that runs can time more points."""
        remembered = None
        with contextlib.suppress(BenchmarkError):  # git has dropped it
            remembered = commit_named(self.jobs.copies.versions.repository, self._memory.anchor or "")
        if fixed := given or remembered:
            if self._try_anchor(fixed):
                return
            if given:
                raise self._unfit(given, "Choose another --anchor.")
        first, works = self.line[0], {self.line[0]: self._try_anchor(self.line[0])}
        for commit in self.line[:0:-1][:ANCHOR_TRIES]:
            with contextlib.suppress(NotRunning):
                if works[first] and self._listed_now(commit) <= works[first]:
                    break
                works[commit] = self._try_anchor(commit)
                if works[commit]:
                    break
        best = max(works, key=lambda commit: len(works[commit]))
        if not works[best]:
            raise self._unfit(first, "Nor do the newest commits. If another does, give it as --anchor.")
        self._try_anchor(best)
        if self._memory.anchor:
            self.notes.append(
                f"The earlier anchor is gone or no longer runs, so {best.short} takes its place."
            )

    def _listed_now(self, commit: Commit) -> set[str]:
        return {row.name for row in self.jobs.listed(commit) if self.jobs.is_wanted(row)}

    def _try_anchor(self, commit: Commit) -> set[str]:
        """The points that it can time. One pair against itself tells that, and its own time."""
        self.anchor, self.measured = commit, {}
        try:
            self._bring_up_to_date(commit)
        except NotRunning as failure:
            self._failure = failure
            return set()
        own = self.measured[commit]
        wanted = [entry for entry in own.entries.values() if self.jobs.is_wanted(entry.row)]
        self._failure = NotRunning(commit, wanted[0].result.notes) if wanted else None
        return {entry.row.name for entry in wanted if entry.pairs}

    def _unfit(self, commit: Commit, advice: str) -> BenchmarkError:
        self._try_anchor(commit)
        if self._failure is None:
            return BenchmarkError("no point is left to time. Check --filter, --modes and the config.")
        return BenchmarkError(f"{commit.title} does not run: {self._failure.cause.rstrip('.')}. {advice}")

    def _bring_up_to_date(self, commit: Commit) -> bool:
        """Whether that took measuring."""
        known = self._kept.of(self.anchor, commit)
        self.measured[commit], names = known or Measured(), None
        if known and not known.failure:
            wanted = [row.name for row in known.listed if self.jobs.is_wanted(row)]
            failed = {name for name in wanted if name in known.entries and not known.entries[name].pairs}
            is_retried = self.retry or (commit == self.anchor and len(failed) == len(wanted))
            names = [name for name in wanted if name not in known.entries]
            names += [name for name in failed if is_retried or known.entries[name].result.retry]
            if not names:
                return False
        elif known and not self.retry:
            return False
        if not self.fresh and self._kept.changes:
            self.say(f"Measuring again: {next(iter(self._kept.changes))}.")
        threshold = self.jobs.threshold
        more = more_until(lambda own: commit == self.anchor or has_first_pairs(own, threshold))
        self._measure(commit, more, names)
        return True

    def _measure(self, commit: Commit, more: More, names: Collection[str] | None) -> None:
        try:
            self.jobs.compare(self.anchor, commit, more, names, self._kept.identity)
        except NotRunning as failure:
            if commit == self.anchor:
                raise
            if failure.commit == self.anchor:  # it ran once, so the fault is today's, and is not stored
                raise BenchmarkError(
                    f"the anchor {self.anchor.title} no longer runs: {failure.cause.rstrip('.')}. "
                    "Mend that, or choose another --anchor."
                ) from failure
            self.jobs.store_failure(self.anchor, failure, self._kept.identity)
        if self.jobs.latest:
            self._kept.add(self.jobs.latest)
            self.measured[commit].add(self.jobs.latest)
        self.fresh.add(commit)
        if self.jobs.borrowed - self._memory.borrowed:
            self._memory.borrowed |= self.jobs.borrowed
            self._memory.save()

    def _summary(self, commit: Commit, names: Collection[str] | None = None) -> str:
        own = self.measured[commit]
        entries = [entry for entry in own.entries.values() if self.jobs.is_wanted(entry.row)]
        entries = [entry for entry in entries if names is None or entry.row.name in names]
        if own.failure or not any(entry.pairs for entry in entries):
            result = own.failure or next((entry.result for entry in entries), None)
            return f"does not run: {result.notes if result else 'it has none of the points'}"
        timed = [(ratio_of(entry.log_ratios), entry) for entry in entries if entry.pairs]
        ratio, entry = max(timed, key=lambda each: abs(each[0].log_ratio))
        return f"{ratio.ratio:.3f} in {len(entry.pairs)} pairs ({point_label(entry.row)})"

    def _curves(self) -> list[Curve]:
        points: dict[str, dict[Commit, Entry]] = defaultdict(dict)
        for commit in self.line:
            for name, entry in () if self.measured[commit].failure else self.measured[commit].entries.items():
                if entry.pairs and self.jobs.is_wanted(entry.row):
                    points[name][commit] = entry
        return [
            Curve(
                next(iter(entries.values())).row,
                entries,
                shape_of(
                    [() if commit == self.anchor else entry.log_ratios for commit, entry in entries.items()],
                    self.jobs.threshold,
                ),
            )
            for entries in points.values()
        ]

    def _doubtful(self, curves: Sequence[Curve]) -> dict[Commit, list[str]]:
        wanted = defaultdict(list)
        for curve in curves:
            for commit in (curve.commits[place] for place in sorted(curve.shape.doubts)):
                entry = curve.entries[commit]
                is_settled = Memory.mark(self.anchor, commit, entry) in self._memory.settled
                if not is_settled and len(entry.pairs) + FURTHER_PAIRS <= MAX_PAIRS:
                    wanted[commit].append(curve.row.name)
        return wanted
