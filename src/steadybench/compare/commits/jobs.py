"""Two commits take turns for as long as the caller wants more pairs. Each such job leaves a comparison's record."""

import contextlib
import filecmp
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from steadybench.compare import passed_over, recorded
from steadybench.compare.commits.copies import Copies
from steadybench.compare.commits.line import Commit, NotRunning
from steadybench.compare.head_to_head import evidence
from steadybench.compare.live import LiveComparison
from steadybench.compare.points import Comparison, Match, match_points, row_for
from steadybench.compare.render import params_label
from steadybench.compare.revisions import Tree
from steadybench.compare.settings import DEFAULT_BUDGET_S
from steadybench.files.hashing import FileMemo
from steadybench.files.ignored import ignore_in_git
from steadybench.measure.forks import Parents
from steadybench.measure.loaded import FILE
from steadybench.measure.suite import Json, Point, Subject
from steadybench.records.record import Record
from steadybench.runner.command import measure_now
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import Evidence, Method, unmeasured

UNPACED = "cannot time it"  # in the note of a point that only the other commit fails
BINARY_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # of programs and libraries, on Linux and macOS
# Given the log ratios of each point that runs, by its row's name: the points that need another pair.
More = Callable[[Mapping[str, Sequence[float]]], Collection[str]]


def more_until(is_enough: Callable[[Sequence[float]], bool]) -> More:
    return lambda running: [name for name, own in running.items() if not is_enough(own)]


@dataclass(frozen=True)
class Timed:
    row: Comparison
    log_ratios: Sequence[float] = ()  # none if a side did not run it

    def failure(self, a: Commit, b: Commit) -> NotRunning:
        """Of a point that was not timed. It is B's, unless only A is at fault."""
        row = self.row
        if None in (row.status_a, row.status_b):
            return NotRunning(a if row.status_a is None else b, "it has no such point", "skipped")
        commit, status = (a, row.status_a) if row.status_b == "ok" else (b, row.status_b)
        return NotRunning(commit, re.split(rf"(?:^|; )(?:A|B|both) {status}: ", row.note)[-1], str(status))


def job_subject(
    identity: Json, libraries: Sequence[str], name: str = "", rows: Sequence[Comparison] = ()
) -> Subject:
    """Its key can be worked out again from a record, without the commits' files."""
    points = (
        Point(
            row.case,
            row.params,
            row.mode,
            {"suite": row.suite, "mode": row.mode, "params": params_label(row)},
        )
        for row in rows
    )
    return Subject(
        recorded.SUITE.name,
        name,
        builder="",
        points=tuple(points),
        identity=identity,
        libraries=tuple(libraries),
        code=tuple(identity["code"]),
        method=f"{__name__}:Jobs",
    )


def _stands_in(file: Path, own: Path) -> bool:
    """For a commit's `own`. Data that git does not hold is the same for all, but a binary was built from one commit."""
    with contextlib.suppress(OSError):
        if own.exists():
            return not filecmp.cmp(file, own, shallow=False)
        with file.open("rb") as opened:
            return opened.read(4) in BINARY_STARTS
    return False


@dataclass
class Jobs:
    """They share warm parents, which `close` ends."""

    copies: Copies
    results: Path
    threshold: float
    is_wanted: Callable[[Comparison], bool]
    spent_s: float = 0.0  # on pairs
    pairs: int = 0  # of workers
    borrowed: set[str] = field(default_factory=set)  # files of the working tree that took a commit's place
    unseen: set[str] = field(default_factory=set)  # remarks on installed packages that did so
    latest: Record | None = None
    hashes: FileMemo = field(default_factory=FileMemo)
    _parents: Parents = field(default_factory=Parents)

    def close(self) -> None:
        self._parents.close()

    def listed(self, commit: Commit) -> list[Comparison]:
        """Without the points that are about memory, whose time means nothing."""
        rows = (
            row_for(subject, point) for subject in self.copies.subjects(commit) for point in subject.points
        )
        return [row for row in rows if not row.by_memory]

    def compare(
        self,
        a: Commit,
        b: Commit,
        more: More,
        only: Collection[str] | None = None,
        identity: Json | None = None,
    ) -> list[Timed]:
        """The wanted points of either commit, or `only` those of them. Raises NotRunning."""
        sides = [self.copies.subjects(commit) for commit in (a, b)]
        matches, alone = match_points(*([self._narrowed(each, only) for each in own] for own in sides))
        trees = [Tree(self.copies.versions.repository, self.copies.folder(commit)) for commit in (a, b)]
        comparison = LiveComparison(Runner(self.copies.bench), threshold=self.threshold, trees=trees)
        found: list[Timed] = []

        def method(runner: Runner, subject: Subject, *_: object) -> Iterator[Evidence]:
            found.extend(self._take_pairs(comparison, runner, matches, more, f"{b.short} against {a.short}"))
            found.extend(map(Timed, alone))
            self._note_borrowed(runner, (a, b))
            device, columns = runner.bench.device, {name: name for name in recorded.SIDE_COLUMNS}
            for point, each in zip(subject.points, found, strict=True):
                if each.log_ratios:
                    yield evidence(subject, point, device, comparison, each.row, columns)
                    continue
                failure = each.failure(a, b)
                outcome = (failure.status, failure.cause)
                if failure.commit != b:
                    outcome = ("skipped", f"{a.short} {UNPACED}: {failure.cause}")
                yield unmeasured(subject, point, device, *outcome, comparison.retry), []

        rows = [
            *(row_for(match.subjects[1], point) for match in matches for _, point in match.points),
            *alone,
        ]
        points = {"points": [[row.suite, row.case, row.params, row.mode] for row in self.listed(b)]}
        self._store(a, b, {**(identity or {}), **points}, [*sides[0], *sides[1]], rows, method)
        return found

    def store_failure(self, a: Commit, failure: NotRunning, identity: Json) -> None:
        """Of a commit that has not even a list of points."""

        def method(runner: Runner, subject: Subject, *_: object) -> Iterator[Evidence]:
            yield (
                unmeasured(subject, subject.points[0], runner.bench.device, failure.status, failure.cause),
                [],
            )

        row = Comparison(self.copies.kind, self.copies.versions.file.stem, {})
        self._store(a, failure.commit, {**identity, "points": []}, self.copies.subjects(a), [row], method)

    def _narrowed(self, subject: Subject, only: Collection[str] | None) -> Subject:
        def is_kept(row: Comparison) -> bool:
            return not row.by_memory and self.is_wanted(row) and (only is None or row.name in only)

        return replace(subject, points=tuple(p for p in subject.points if is_kept(row_for(subject, p))))

    def _store(
        self,
        a: Commit,
        b: Commit,
        identity: Json,
        sides: Sequence[Subject],
        rows: Sequence[Comparison],
        method: Method,
    ) -> None:
        bench, versions = self.copies.bench, self.copies.versions
        names = [f"{versions.place} ({commit.short})" for commit in (a, b)]
        code = sorted({name for each in sides for name in (each.builder, *each.code)})
        subject = job_subject(
            {**identity, **self.conditions(a, b), "code": code},
            sorted({name for each in sides for name in each.libraries}),
            f"{b.short} against {a.short}",
            rows,
        )
        subject = replace(
            subject, columns={"a": names[0], "b": names[1], "threshold_pct": self.threshold * 100}
        )
        # Before the job, which may be interrupted.
        ignore_in_git(self.results / "records" / recorded.SUITE.name)
        self.latest = None
        for self.latest, _ in measure_now(  # noqa: B020
            recorded.SUITE,
            subject,
            bench.device,
            self.results,
            bench.timeout_s,
            bench.log,
            None,
            method,
            self.hashes,
        ):
            pass

    def conditions(self, a: Commit, b: Commit) -> Json:
        """What decides the code that two commits run, known without a copy of either."""
        copies, versions = self.copies, self.copies.versions
        return {
            "commits": [a.hash, b.hash],
            "file": versions.place,
            "versions": [versions.used_by(each) if copies.holds_cases else None for each in (a, b)],
            "build": copies.build,
            "cold_l2": copies.is_cold,
            "settings": {key: value for key, value in copies.config[copies.kind].items() if key != "files"},
        }

    def _take_pairs(
        self, comparison: LiveComparison, runner: Runner, matches: Sequence[Match], more: More, title: str
    ) -> list[Timed]:
        def log_ratios(row: Comparison) -> list[float]:
            return [pair.log_ratio for pair in comparison.pairs(row)]

        def after_pair(spent_s: float, rows: Sequence[Comparison]) -> None:
            """A comparison goes on with the points that have no verdict, and judges them all anew at its end."""
            self.spent_s, self.pairs = before_s + spent_s, self.pairs + 1
            comparison.budget_s = DEFAULT_BUDGET_S + 2 * spent_s  # so that it never ends
            runner.own_folders = None  # one pair is enough to tell what the commits read
            running = {row.name: own for row in rows if (own := log_ratios(row))}
            wanted = more(running) if running else ()
            for row in (row for row in rows if row.name in running):
                row.verdict = "inconclusive" if row.name in wanted else "same"
            self.copies.on_work(f"{title}: pair {max(map(len, running.values()), default=0)}")

        scratch, before_s = self.copies.scratch, self.spent_s
        runner.bench = replace(runner.bench, parents=self._parents, scratch=scratch / "compiled")
        runner.own_folders = [*(runner.own_folders or ()), str(scratch)]
        comparison.runner, comparison.on_progress = runner, after_pair
        rows = comparison.run(matches)
        for row in rows:
            row.note = self.copies.plain(row.note)
            self.unseen.update(passed_over.remarks_in(row.note))
        return [Timed(row, log_ratios(row)) for row in rows]

    def _note_borrowed(self, runner: Runner, commits: Sequence[Commit]) -> None:
        """A relative path starts at the current folder, so both sides would read the working tree's file."""
        repository = self.copies.versions.repository
        for name in self.in_working_tree(runner.used):
            if any(_stands_in(repository / name, self.copies.folder(commit) / name) for commit in commits):
                self.borrowed.add(name)

    def in_working_tree(self, used: Iterable[str], root: str = "") -> set[str]:
        """Of all that workers used, the files there, by their paths from its top. Relative ones start at `root`."""
        top = self.copies.versions.repository
        paths = (Path(root, name.partition(":")[2]) for name in used if name.startswith(f"{FILE}:"))
        return {str(path.relative_to(top)) for path in paths if path.is_relative_to(top)}

    @property
    def warnings(self) -> list[str]:
        """Of changes that no timing here can show."""
        warnings = [f"{remark[0].upper()}{remark[1:]}." for remark in sorted(self.unseen)]
        if self.borrowed:
            warnings.append(
                f"The cases read {min(self.borrowed)} from the working tree, not from each commit, so no change to "
                "it can show. Start its path at `Path(__file__).parent`, and give --build if it is compiled."
            )
        return warnings
