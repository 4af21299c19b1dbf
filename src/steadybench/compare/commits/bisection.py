"""`steadybench bisect`: whether the last commit of a line is slower than the first, and which made it so."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from steadybench.compare.commits.jobs import Jobs, Timed, more_until
from steadybench.compare.commits.line import Commit, NotRunning, merged_branches
from steadybench.compare.commits.search import (
    CLEAR,
    HURRIED_PAIRS,
    MAX_PAIRS,
    MIN_PAIRS,
    Enough,
    Search,
    Step,
    is_no_slower,
    is_slower,
)
from steadybench.compare.outputs import DIFFER
from steadybench.compare.points import Comparison
from steadybench.compare.render import point_label
from steadybench.errors import BenchmarkError
from steadybench.stats.verdicts import Estimate, from_pairs

FOUND, NONE, SPREAD, HIDDEN, UNDECIDED = "found", "none", "spread", "hidden", "undecided"
DEFAULT_BUDGET_S, BUDGET_PAIRS = 150.0, 120  # slow cases get what so many pairs take
ENDS_SHARES = (
    0.4,
    0.65,
)  # of the budget, by which to tell whether there is a slowdown: at the first try, and the second
MOST = 0.75  # of the slowdown: a commit with this share is the answer, whatever others add


@dataclass(frozen=True)
class Culprit:
    step: Step
    row: Comparison  # of the pairs that confirmed it
    share: float  # of the whole slowdown, in logarithms
    edits_cases: bool  # whether its two sides ran different versions of the file
    merged_by: Commit | None = None

    @property
    def commit(self) -> Commit | None:
        """None if it hides among commits that do not run."""
        return self.step.commits[1] if len(self.step.commits) == 2 else None


@dataclass(frozen=True)
class End:
    """One point of the line's last commit against its first."""

    row: Comparison
    estimate: Estimate
    pairs: Sequence[float]
    is_slower: bool
    is_open: bool


@dataclass
class Finding:
    line: Sequence[Commit]
    outcome: str
    end: End  # the point that was searched, or else the likeliest to be slower
    culprits: Sequence[Culprit] = ()  # the largest first
    suspects: Sequence[Commit] = ()  # among which an undecided or hidden culprit is
    broken: Sequence[NotRunning] = ()
    notes: list[str] = field(default_factory=list)


@dataclass
class Bisection:
    jobs: Jobs
    budget_s: float | None
    shared: bool | None  # whether one version of the cases times every commit; None leaves it open
    say: Callable[[str], None]
    _rows: dict[tuple[Commit, Commit], Comparison] = field(default_factory=dict)  # the latest of each two

    def has_time(self, share: float = 1.0) -> bool:
        jobs = self.jobs
        if self.budget_s is not None:
            return jobs.spent_s < share * self.budget_s
        return jobs.spent_s < share * DEFAULT_BUDGET_S or jobs.pairs < share * BUDGET_PAIRS

    def run(self, line: Sequence[Commit]) -> Finding:
        notes: list[str] = []
        try:
            ends = self._ends_with_the_right_cases(line, notes)
            slower = [end for end in ends if end.is_slower]
            if slower:
                clearest = max(slower, key=lambda end: end.estimate.log_ratio - end.estimate.half_width)
                finding = self._search(line, clearest)
                if others := [point_label(end.row) for end in slower if end is not clearest]:
                    notes.append(f"Also slower, and --filter would search for it: {', '.join(others)}.")
            else:
                likeliest = max(ends, key=lambda end: (end.is_open, end.estimate.log_ratio))
                finding = Finding(line, UNDECIDED if likeliest.is_open else NONE, likeliest)
        except NotRunning as failure:
            raise BenchmarkError(
                f"{failure.commit.title} does not run: {failure.cause.rstrip('.')}. GOOD and BAD must both run."
            ) from failure
        if self.jobs.warnings and finding.outcome == NONE:
            finding.outcome = UNDECIDED
        finding.notes += [*notes, *self.jobs.warnings]
        return finding

    def _ends_with_the_right_cases(self, line: Sequence[Commit], notes: list[str]) -> list[End]:
        """One version of the file comes first. Only if that shows nothing can the file's own edits be the cause."""
        copies, versions = self.jobs.copies, self.jobs.copies.versions
        is_free = self.shared is None and copies.prefers_one_version()
        one = f"{versions.newest_name} version of {versions.place}"
        if self.shared or is_free:
            versions.shared, own_notes = True, [f"Every commit was timed with {one}."]
            try:
                ends = self._ends(line, own_notes)
            except NotRunning as failure:
                if not is_free:
                    raise
                notes.append(
                    f"Each commit ran its own {versions.place}, since {failure.commit.short} cannot run {one}."
                )
            else:
                versions.shared = False
                if not (is_free and versions.differ(line[0], line[-1])) or any(end.is_slower for end in ends):
                    versions.shared = True
                    notes += own_notes
                    return ends
                notes.append(
                    f"Each commit ran its own {versions.place}. With {one} on both, BAD was not slower."
                )
            self.say(f"Trying each commit's own {versions.place}.")
        elif versions.is_uncommitted and versions.are_several and copies.holds_cases:
            notes.append(f"Each commit ran its own {versions.place}; --same-cases takes the working tree's.")
        versions.shared = False
        return self._ends(line, notes)

    def _ends(self, line: Sequence[Commit], notes: list[str]) -> list[End]:
        threshold, good, bad = self.jobs.threshold, line[0], line[-1]
        share = ENDS_SHARES[bool(self.jobs.pairs)]

        def more(running: Mapping[str, Sequence[float]]) -> Collection[str]:
            count = max(map(len, running.values()))
            if count >= MAX_PAIRS or (count >= HURRIED_PAIRS and not self.has_time(share)):
                return ()
            if count >= MIN_PAIRS and any(
                is_slower(own, threshold, len(running)) for own in running.values()
            ):
                return ()
            return [name for name, own in running.items() if not is_no_slower(own, threshold, len(running))]

        found = self.jobs.compare(good, bad, more)
        if not found:
            raise BenchmarkError("no point is left to compare. Check --filter, --modes and the config.")
        timed, untimed = ([each for each in found if bool(each.log_ratios) == kept] for kept in (True, False))
        if not timed:
            raise untimed[0].failure(good, bad)
        notes += [_not_searched(each, good, bad) for each in untimed[:3]]
        notes += [f"Nor were {len(untimed) - 3} more points."] * (len(untimed) > 3)
        ends = []
        for each in timed:
            pairs, slower = each.log_ratios, is_slower(each.log_ratios, threshold, len(timed))
            last = from_pairs(pairs, len(timed), last=True)
            is_open = not slower and last.log_ratio + last.half_width >= math.log1p(threshold)
            ends.append(
                End(each.row, from_pairs(pairs, len(timed)) if slower else last, pairs, slower, is_open)
            )
        top = max(ends, key=lambda end: end.estimate.log_ratio)
        self._tell(good, bad, top.pairs, point_label(top.row))
        return ends

    def _tell(self, a: Commit, b: Commit, pairs: Sequence[float], purpose: str) -> None:
        self.say(
            f"{b.short} against {a.short}: {from_pairs(pairs, 1).ratio:.3f} in {len(pairs)} pairs ({purpose})"
        )

    def _search(self, line: Sequence[Commit], end: End) -> Finding:
        def take(a: Commit, b: Commit, is_enough: Enough, why: str) -> Sequence[float]:
            try:
                found = self.jobs.compare(a, b, more_until(is_enough), [end.row.name])
                (timed,) = found or [Timed(replace(end.row, status_a=None))]
                if not timed.log_ratios:
                    raise timed.failure(a, b)
            except NotRunning as failure:
                self.say(f"{failure.commit.short} does not run: {failure.cause}")
                raise
            self._rows[a, b] = timed.row
            self._tell(a, b, timed.log_ratios, why)
            return timed.log_ratios

        search = Search(take, self.jobs.threshold, self.has_time)
        steps = [each for step in search.steps(line, end.pairs) for each in self._within_merge(step, search)]
        whole = max(end.estimate.log_ratio, sum(step.estimate.log_ratio for step, _ in steps))
        versions = self.jobs.copies.versions
        culprits = [
            Culprit(
                step,
                self._rows[step.commits[0], step.commits[-1]],
                step.estimate.log_ratio / whole,
                versions.differ(step.commits[0], step.commits[-1]),
                merge,
            )
            for step, merge in sorted(steps, key=lambda found: -found[0].estimate.log_ratio)
        ]
        finding = Finding(line, SPREAD, end, culprits, broken=list(search.broken.values()))
        # Where no other part proved slower, a small share is only the noise of the whole.
        is_alone = (
            len(culprits) == 1 and not search.unexplained and (culprits[0].share > 0.5 or not search.open)
        )
        if culprits and (culprits[0].share >= MOST or is_alone):
            finding.outcome = FOUND if culprits[0].commit else HIDDEN
            finding.suspects = () if culprits[0].commit else culprits[0].step.commits[1:]
            if search.open and culprits[0].share < MOST:
                finding.notes.append("Whether other commits add to it stayed undecided.")
            finding.notes += _undone(culprits[0].step.estimate, end.estimate, self.jobs.threshold)
        elif search.open and len(culprits) + search.unexplained < 2:
            finding.outcome = UNDECIDED
            finding.suspects = list(dict.fromkeys(commit for part in search.open for commit in part[1:]))
        elif not culprits and search.unexplained < 2:
            self._require_spread(finding, search)
        if end.row.outputs == DIFFER and not any(each.row.outputs == DIFFER for each in culprits):
            finding.notes.append(f"The outputs of GOOD (A) and BAD (B) differ: {end.row.outputs_note}.")
        return finding

    def _require_spread(self, finding: Finding, search: Search) -> None:
        """That no commit was confirmed is not enough: fresh pairs must show more in all than in the likeliest."""
        again = search.judge(finding.line[0], finding.line[-1], "checking again")
        whole = from_pairs(again, 1)
        likeliest = max(search.cleared, key=lambda step: step.estimate.log_ratio)
        rest = whole.log_ratio - likeliest.estimate.log_ratio
        if not is_slower(again, search.threshold):
            finding.outcome, finding.end = UNDECIDED, End(finding.end.row, whole, again, False, True)
        elif rest < CLEAR * math.hypot(whole.error, likeliest.estimate.error):
            finding.outcome, finding.suspects = UNDECIDED, likeliest.commits[1:]

    def _within_merge(self, step: Step, search: Search) -> list[tuple[Step, Commit | None]]:
        """The merged commits that explain it. Without any, the merge itself is to blame."""
        before, merge = step.commits[0], step.commits[-1]
        inner: list[tuple[Step, Commit | None]] = []
        if len(step.commits) == 2 and len(merge.parents) > 1:
            apart = Search(search.take, search.threshold, search.has_time, search.broken)
            for branch in merged_branches(self.jobs.copies.versions.repository, before, merge):
                with contextlib.suppress(NotRunning):
                    pairs = apart.judge(branch[0], branch[-1], f"the branch that {merge.short} merges")
                    for found in apart.steps(branch, pairs) if is_slower(pairs, apart.threshold) else ():
                        inner += [(each, by or merge) for each, by in self._within_merge(found, apart)]
        explained = sum(each.estimate.log_ratio for each, _ in inner)
        return inner if explained >= step.estimate.log_ratio / 2 else [(step, None)]


def _not_searched(timed: Timed, good: Commit, bad: Commit) -> str:
    failure = timed.failure(good, bad)
    return f"{point_label(timed.row)} was not timed at {failure.commit.short}: {failure.cause.rstrip('.')}."


def _undone(step: Estimate, whole: Estimate, threshold: float) -> list[str]:
    excess = step.log_ratio - whole.log_ratio
    if excess < max(math.log1p(threshold), math.hypot(step.half_width, whole.half_width)):
        return []
    return ["Other commits win some of that back. `steadybench history` shows every step."]
