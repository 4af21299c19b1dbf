"""Adds pairs until every point has a verdict or the budget is spent."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median, median_low

from steadybench.compare import passed_over
from steadybench.compare.checkpoints import logits_rule
from steadybench.compare.outputs import DIFFER, NOT_COMPARED, Finding, Rule, compare_outputs
from steadybench.compare.points import ONE_BACKEND, SIDES, Comparison, Match, Outcome, row_for
from steadybench.compare.revisions import Tree
from steadybench.compare.settings import (
    DEFAULT_BUDGET_S,
    DEFAULT_MEMORY_THRESHOLD_PERCENT,
    DEFAULT_THRESHOLD_PERCENT,
)
from steadybench.measure.devices import Device
from steadybench.measure.environment import machine
from steadybench.measure.memory import USABLE_SHARE, host_memory
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import Point, Subject
from steadybench.models.suite import NAMES
from steadybench.models.training.suite import NAME as TRAIN
from steadybench.records.record import Pair
from steadybench.runner.crew import Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import Reading, by_processes, by_turns
from steadybench.runner.products import make_all
from steadybench.runner.rounds import take_round
from steadybench.stats.verdicts import from_pairs, pairs_needed

# Turns get at most this share of the budget in one pass, so that a short budget still buys several pairs.
TURNS_SHARE = 1 / 20
# Outputs are compared in a point's first pairs. Random inputs can pass for a change in a few processes, so a
# difference gets further pairs: some whatever the budget, and more within it.
OUTPUT_PAIRS, MIN_PAIRS_TO_DIFFER, PAIRS_TO_DIFFER = 2, 3, 6
MEMORY_PAIRS = 3  # for a point whose verdict is on its memory
PROCESSES_NOTE = "whole processes alternated, since {}"
TOO_BIG = "both sides do not fit in memory"


@dataclass
class Contest:
    """One point of two sides, while pairs are being added."""

    match: Match
    points: tuple[Point, Point]
    row: Comparison
    apart: str | None  # why its sides cannot be loaded together
    rule: Rule
    readings: list[Reading] = field(default_factory=list)
    on_trial: bool = False  # apart only on an estimate, which its first pair will test
    finding: Finding = field(default_factory=lambda: Finding(NOT_COMPARED))

    def _doubted(self, pairs: int) -> bool:
        return self.finding.outputs == DIFFER and 0 < len(self.readings) < pairs

    @property
    def open(self) -> bool:
        return self.row.verdict == "inconclusive" or self._doubted(PAIRS_TO_DIFFER)

    @property
    def owed(self) -> bool:
        """Whether it gets another pair whatever the budget."""
        return not self.readings or self._doubted(MIN_PAIRS_TO_DIFFER)

    @property
    def fingerprinted(self) -> bool:
        return not self.rule.never and (len(self.readings) < OUTPUT_PAIRS or self._doubted(PAIRS_TO_DIFFER))

    @property
    def log_ratios(self) -> list[float]:
        return [reading.pair.log_ratio for reading in self.readings]

    def point(self, side: int) -> Point:
        point = self.points[side]
        return replace(point, columns={**point.columns, FINGERPRINT: True}) if self.fingerprinted else point


@dataclass
class Group:
    """The points that one pass serves."""

    contests: list[Contest]
    passes: int = 0
    seconds: float = 0.0  # what its last pass took

    @property
    def open(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.open]


@dataclass
class LiveComparison:
    """`run(matches)` gives a row for each point, in order. Its caller holds the machine's lock."""

    runner: Runner
    budget_s: float = DEFAULT_BUDGET_S
    threshold: float = DEFAULT_THRESHOLD_PERCENT / 100
    alternate: bool = False  # never load both sides together
    points: int = 0  # how many points share the risk, if more than those given to `run`
    on_progress: Callable[[float, Sequence[Comparison]], None] | None = None
    clock: Callable[[], float] = time.monotonic
    memory_threshold: float = DEFAULT_MEMORY_THRESHOLD_PERCENT / 100
    spent_s: float = 0.0
    retry: bool = False  # whether a skip's reason may pass
    tolerance: float | None = None  # for floats in the outputs, in place of their type's
    ignore_outputs: bool = False
    labels: Sequence[str] = SIDES  # what notes call the sides
    trees: Sequence[Tree] = ()  # the sides' revisions, if they have any
    _sharing: int = 1  # the points among which the risk is split
    _contests: dict[int, Contest] = field(default_factory=dict)  # by their row's id
    _loads: dict[str, Outcome | None] = field(default_factory=dict)
    _load_notes: dict[str, str] = field(default_factory=dict)

    def pairs(self, row: Comparison) -> list[Pair]:
        return [reading.pair for reading in self._contests[id(row)].readings]

    def run(self, matches: Sequence[Match]) -> list[Comparison]:
        groups = self._groups(matches)
        self._contests = {id(contest.row): contest for group in groups for contest in group.contests}
        rows = [contest.row for contest in self._contests.values()]
        start = self.clock()
        # A group's first pass runs whatever the budget: it is what finds a point that newly fails.
        while due := [group for group in groups if group.open and self._affordable(group)]:
            group = min(due, key=lambda group: group.passes)
            open_points = sum(len(group.open) for group in groups)
            # One pair gives no interval, so the points that it finds skipped or broken need take no share.
            if all(len(contest.readings) < 2 for group in groups for contest in group.contests):
                self._sharing = max(self.points, open_points)
            self._one_pass(group, open_points)
            group.seconds = self.clock() - start - self.spent_s
            self.spent_s += group.seconds
            if self.on_progress is not None:
                self.on_progress(self.spent_s, rows)
        pass_s = sum(group.seconds for group in groups if group.open)
        unseen = passed_over.remarks_on(self.trees, self.runner.installed)
        for contest in self._contests.values():
            if contest.readings:
                self._conclude(contest, pass_s)
                for remark in unseen:
                    contest.row.add_note(remark)
        return rows

    def _affordable(self, group: Group) -> bool:
        return any(contest.owed for contest in group.open) or self.spent_s + group.seconds <= self.budget_s

    def _groups(self, matches: Sequence[Match]) -> list[Group]:
        return [self._group(match, sum(each.memory_mb for each in match.subjects)) for match in matches]

    def _group(self, match: Match, memory_mb: float) -> Group:
        apart, on_trial = None, False
        if self.alternate:
            apart = "that was asked for"
        elif cause := self.runner.bench.no_turns:
            apart = cause
        elif not _fits(memory_mb):
            apart, on_trial = TOO_BIG, True
        contests, labels = [], [self.labels[side] for side in match.sides]
        rule = Rule(never="outputs were ignored, as asked") if self.ignore_outputs else _rule(*match.subjects)
        rule = replace(rule, tolerance=self.tolerance, labels=labels)
        for a, b in match.points:
            row = row_for(match.subjects[1], b)
            row.labels, outcomes = labels, [a.outcome, b.outcome]
            if not any(outcomes):
                outcomes = [
                    self._load_check(subject.needs) if subject.needs else None for subject in match.subjects
                ]
            if any(outcomes):
                row.not_measured(*outcomes)
            for side, subject in enumerate(() if any(outcomes) else match.subjects):
                for note in filter(
                    None, [subject.columns.get("note"), self._load_notes.get(repr(subject.needs))]
                ):
                    row.add_note(note, side)
            contests.append(Contest(match, (a, b), row, apart, rule, on_trial=on_trial))
        return Group(contests)

    def _load_check(self, load: Subject) -> Outcome | None:
        """As in the workflow: once for each side, on the CPU, and outside the budget."""
        if repr(load) not in self._loads:
            runner = Runner(replace(self.runner.bench, device=Device()))
            make_all(load, runner.bench)
            results = [result for result, _ in take_round(runner, load, True, None)]
            failed = [result for result in results if result.status != "ok"]
            self._load_notes[repr(load)] = "; ".join(result.notes for result in results if result.notes)
            self._loads[repr(load)] = (failed[0].status, failed[0].notes) if failed else None
            self.retry |= any(result.retry for result in failed)
            for side in (0, 1):  # so that a comparison which gets no further still knows its machine
                self.runner.environments.setdefault(side, machine(self.runner.bench.device))
        return self._loads[repr(load)]

    def _one_pass(self, group: Group, open_points: int) -> None:
        together = [contest for contest in group.open if not contest.apart]
        apart = [contest for contest in group.open if contest.apart]
        max_turns_s = TURNS_SHARE * self.budget_s / open_points
        if together:
            self._collect(together, by_turns(self.runner, *_request(group, together), max_turns_s))
        if apart:
            self._collect(apart, by_processes(self.runner, *_request(group, apart)))
        group.passes += 1

    def _collect(self, contests: Sequence[Contest], evidence: Iterator[Reading | Unmeasured]) -> None:
        for contest, found in zip(contests, list(evidence), strict=True):
            self._take(contest, found)

    def _take(self, contest: Contest, found: Reading | Unmeasured) -> None:
        if isinstance(found, Reading):
            self._add(contest, found)
        elif found.crowded and not contest.apart:
            contest.apart, contest.readings, contest.row.verdict = TOO_BIG, [], "inconclusive"
        else:
            self._fail(contest, found)

    def _fail(self, contest: Contest, failure: Unmeasured) -> None:
        contest.readings = []
        contest.row.not_measured(*failure.outcomes)
        self.retry |= failure.retry

    def _add(self, contest: Contest, reading: Reading) -> None:
        on_trial, contest.on_trial = contest.on_trial, False
        if on_trial and _fits(reading.peak_mb):
            contest.apart = None  # and the reading is dropped: its noise would swamp that of the turns
            return
        row, readings = contest.row, contest.readings
        fingerprinted = contest.fingerprinted
        readings.append(reading)
        if fingerprinted or len(readings) == 1:
            contest.finding = compare_outputs([each.fingerprints for each in readings], contest.rule)
        row.verdict = from_pairs(contest.log_ratios, self._sharing).proven(self.threshold)
        if row.by_memory:  # which is judged at the end
            row.verdict = "inconclusive" if len(readings) < MEMORY_PAIRS else "same"

    def _conclude(self, contest: Contest, pass_s: float) -> None:
        row, readings = contest.row, contest.readings
        out_of_time = row.verdict == "inconclusive"
        estimate = from_pairs(contest.log_ratios, self._sharing, last=out_of_time)
        row.judge(estimate, self.threshold)
        # The two sides' own medians come from different moments, so their quotient is not the ratio.
        row.a_ms = median(median(reading.pair.samples_ms[0]) for reading in readings)
        row.b_ms = row.a_ms * estimate.ratio
        row.pairs, row.method = len(readings), "processes" if contest.apart else "turns"
        row.checked = readings[0].checked
        row.outputs, row.outputs_note = contest.finding.outputs, contest.finding.note
        a_mb, b_mb = (_typical_peak([reading.peaks_mb[side] for reading in readings]) for side in (0, 1))
        row.judge_memory(a_mb, b_mb, self.memory_threshold)
        if row.by_memory:
            row.add_note("judged by peak memory" if row.memory != NOT_COMPARED else "no peak memory was read")
        elif row.verdict == "inconclusive":
            more = pairs_needed(contest.log_ratios, self._sharing, self.threshold)
            if more is None:
                row.add_note("too noisy, or too near the threshold, for more time to decide it")
            else:
                row.more_s = max(1.0, float(f"{more * pass_s:.2g}"))
                row.add_note(f"about {row.more_s:,.0f} s more would decide it")
        elif row.verdict != estimate.proven(self.threshold):
            row.add_note("the interval still holds the threshold")
        contended = sum(reading.pair.contended for reading in readings)
        if contended > len(readings) / 2 and not row.by_memory:
            row.add_note(f"contended in {contended} of {len(readings)} pairs, so the ratio may be off")
        for side in (0, 1):
            if doubt := next(filter(None, (reading.doubts[side] for reading in readings)), None):
                row.add_note(doubt, side)
        if contest.apart:
            row.add_note(PROCESSES_NOTE.format(contest.apart))


def _rule(a: Subject, b: Subject) -> Rule:
    if a.suite in (*NAMES, TRAIN):  # a step's losses differ as its logits do
        return logits_rule(a, b)
    if a.source.get(ONE_BACKEND) != b.source.get(ONE_BACKEND):
        return Rule(excuse="back ends may order or lay out their results differently")
    return Rule()


def _typical_peak(peaks_mb: Sequence[float | None]) -> float | None:
    """The lower median, since a process that had to compile holds more than those after it."""
    known = [peak for peak in peaks_mb if peak is not None]
    return median_low(known) if known else None


def _fits(megabytes: float) -> bool:
    return megabytes * 1e6 <= USABLE_SHARE * host_memory()[1]


def _request(group: Group, contests: Sequence[Contest]) -> tuple[list[Subject], int, bool]:
    """Both sides with these points alone, the side that starts first, and whether to check outputs."""
    subjects = [
        replace(subject, points=tuple(contest.point(side) for contest in contests), profile=False)
        for side, subject in enumerate(contests[0].match.subjects)
    ]
    unchecked = any(not contest.readings for contest in contests)
    return subjects, group.passes % 2, unchecked or any(subject.check_every_round for subject in subjects)
