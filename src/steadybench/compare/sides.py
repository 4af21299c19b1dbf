"""From what the user named to the subjects of one side."""

import glob
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadybench.compare.chosen_case import ChosenCase, own_words
from steadybench.compare.points import ONE_BACKEND
from steadybench.compare.revisions import Tree
from steadybench.compare.variables import Variables, changed, with_variables
from steadybench.errors import BenchmarkError
from steadybench.measure.remote import MOVED_REQUESTS
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.kinds import PlanContext, Suite
from steadybench.plugin.registry import installed
from steadybench.runner.crew import FORBIDDEN_FOLDER, Bench, Crew
from steadybench.runner.pairs import NEVER_AT_ONCE

RESULTS, COMMANDS = "results", "commands"  # the kinds of side that are no suite
SUITES = {name: suite for name, suite in installed(Suite).working.items() if suite.timed and not suite.paired}
USERS_CODE = ("cases", "hat")  # their files hold functions, which a side may choose among


def kind_of(target: str) -> str:
    """RESULTS, or the first of the suites that take `target`.

    The name of a suite with back ends wins over a folder's, which can be given as ./NAME.
    """
    path = os.path.expanduser(target)
    by_name = [name for name, suite in SUITES.items() if suite.target is None]
    if target in by_name and (SUITES[target].backends or not os.path.exists(path)):
        return target
    if os.path.isdir(os.path.join(path, "records")) or glob.glob("work/*.merged.json", root_dir=path):
        return RESULTS
    # The suites that come first take the most, such as any folder, so they are asked last.
    for suite in sorted(SUITES.values(), key=lambda suite: -suite.rank):
        if suite.target and suite.target.matches(path):
            return suites_of(suite.name)[0]
    cause = "cannot be compared" if os.path.exists(path) else "no such file or folder"
    nouns = dict.fromkeys(suite.target.noun for suite in SUITES.values() if suite.target)
    raise BenchmarkError(
        f"{target}: {cause}. Give {', '.join(nouns)}, a results folder, or one of the suites {', '.join(by_name)}."
    )


def suites_of(kind: str) -> list[str]:
    """Those that take the same input."""
    if kind == COMMANDS:
        return [kind]
    target = SUITES[kind].target
    alike = [suite for suite in SUITES.values() if suite.name == kind or (target and suite.target is target)]
    return [suite.name for suite in sorted(alike, key=lambda suite: suite.rank)]


def noun(kind: str) -> str:
    if kind in (RESULTS, COMMANDS):
        return "a results folder" if kind == RESULTS else "a command"
    return target.noun if (target := SUITES[kind].target) else f"the suite {kind}"


@dataclass(frozen=True)
class Side:
    target: str
    kind: str
    config: Json  # parsed; with one engine and one dtype
    scratch: Path  # a folder of its own
    backend: str | None = None
    python: str | None = None
    tree: Tree | None = None
    store: Path | None = None  # for converted weights, which the sides may share
    case: ChosenCase | None = None
    variables: Variables = field(default_factory=dict)
    prepare: str | None = None  # what a shell runs before each run of a command

    @property
    def _is_code(self) -> bool:
        return bool((target := SUITES[self.kind].target) and target.listing)

    def subjects(self, bench: Bench, suites: Sequence[str]) -> list[Subject]:
        if self.kind == COMMANDS:
            return [self._command()]
        subjects = self._subjects_in(self._located(), bench, suites)
        return self._of_case(self.case, subjects, bench, suites) if self.case else subjects

    def _command(self) -> Subject:
        """It gets the user's variables, and none of those that bind a worker to a device."""
        identity = {
            "command": self.target,
            "prepare": self.prepare,
            "variables": self.variables,
        }
        source = {"environment": changed(os.environ, self.variables), NEVER_AT_ONCE: True}
        builder = "steadybench.compare.command:build"
        return Subject(COMMANDS, self.target, builder, (Point("command"),), identity, source, memory_mb=100)

    def _of_case(
        self, case: ChosenCase, subjects: list[Subject], bench: Bench, suites: Sequence[str]
    ) -> list[Subject]:
        if self._is_code and not case.of(subjects):
            lenders = [(self._counterpart(file), name) for file, name in case.lenders]
            subjects = self._subjects_in(
                case.as_case_file(self._located(), lenders, self.scratch), bench, suites
            )
        if found := case.of(subjects):
            return found
        outcomes = {point.outcome for subject in subjects for point in subject.points}
        if len(outcomes) == 1 and (outcome := outcomes.pop()):  # the file cannot be read
            point = Point(case.name, outcome=(outcome[0], own_words(outcome[1])))
            return case.of([replace(subjects[0], points=(point,))])
        if self._is_code:  # the config's modes left none of its points
            return []
        raise case.missing(self.target, subjects)

    def _counterpart(self, file: str) -> str:
        path = Path(file).expanduser()
        own = self.tree and self.tree.counterpart(path)
        return str(own if own and own.exists() else path)

    def _subjects_in(self, located: str, bench: Bench, suites: Sequence[str]) -> list[Subject]:
        target = SUITES[self.kind].target
        config = target.configure(self.config, located) if target else self.config
        context = PlanContext(config, self.scratch, bench.hashes, store=self.store)
        if target and target.listing:
            return [self._placed(target.listing(context, lambda *call: self._ask(bench, *call)))]
        return [
            self._placed(found) for name in suites for found in SUITES[name].subjects(context, bench.device)
        ]

    def take_cases_of(self, other: "Side") -> None:
        """Put the other side's file of cases in this side's copy of its revision, beside that revision's modules."""
        assert self.tree is not None
        own = self.tree.counterpart(Path(self.target).expanduser())
        if own is None:  # outside the repository, so both sides have the one file
            return
        if self.tree.folder == self.tree.repository or not own.parent.resolve().is_relative_to(
            self.tree.folder
        ):
            raise BenchmarkError(
                f"--same-cases would overwrite {self.target} in the working tree. Give a commit as A's revision."
            )
        own.parent.mkdir(parents=True, exist_ok=True)
        own.unlink(missing_ok=True)  # it may be a link
        shutil.copyfile(other._located(), own)

    def _ask(self, bench: Bench, subject: Subject, function: str) -> Any:
        with Crew([self._placed(subject)], bench) as crew:
            return crew.call(0, function, guarded=True)

    def _located(self) -> str:
        """The target, in this side's revision if it has one."""
        target = os.path.expanduser(self.target)
        if self.tree is None:
            return target
        own = self.tree.counterpart(Path(target)) if SUITES[self.kind].target else None
        if own is not None and self._is_code and not own.exists():
            own.parent.mkdir(parents=True, exist_ok=True)  # a new benchmark can still time old code
            shutil.copyfile(target, own)
        if own is not None and own.exists():
            return str(own)
        if self._is_code or self.tree.is_steadybench:
            return target
        raise BenchmarkError(
            f"{self.target}: not a part of both revisions of {self.tree.repository}, so they cannot differ in it. "
            "Commit it, or give two paths."
        )

    def _placed(self, subject: Subject) -> Subject:
        """`subject`, to be run by this side's Python on this side's code."""
        subject = with_variables(subject, self.variables, sets_own_threads=subject.suite not in USERS_CODE)
        source, environment, python = (
            dict(subject.source),
            dict(subject.environment),
            self.python or subject.python,
        )
        if self.backend:
            source[ONE_BACKEND] = self.backend
        if self.tree is not None and self._is_code:
            paths = self.tree.search_path(), self.variables.get("PYTHONPATH")
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            if self.tree.folder != self.tree.repository and not self.scratch.is_relative_to(
                self.tree.repository
            ):
                source[FORBIDDEN_FOLDER] = str(self.tree.repository)
        if self.tree is not None and self.tree.is_steadybench:
            python = self.tree.own_launcher(python or sys.executable, self.scratch / "python")
            source[MOVED_REQUESTS] = self.tree.moved_requests()
        needs = subject.needs and self._placed(subject.needs)
        return replace(subject, source=source, environment=environment, python=python, needs=needs)


def whole_failure(subjects: Sequence[Subject]) -> tuple[str, str] | None:
    """The status and cause, if planning found that nothing of a side can be loaded."""
    outcomes = {point.outcome for subject in subjects for point in subject.points}
    outcome = outcomes.pop() if len(outcomes) == 1 else None
    return outcome if outcome and outcome[0] != "skipped" else None
