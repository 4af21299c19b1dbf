"""From what the user named to the subjects of one side."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from steadybench.cases import suite as cases
from steadybench.compare.checkpoints import MODEL_SUITES, max_context
from steadybench.compare.evidence import Bench
from steadybench.compare.pair import FORBIDDEN_FOLDER, TURNS, require_own_code
from steadybench.compare.points import ONE_BACKEND
from steadybench.compare.revisions import Tree
from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.measure.process import MIN_START_TIMEOUT_S
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models import hub
from steadybench.models.discovery import discover
from steadybench.plugin.kinds import PlanContext, Suite
from steadybench.plugin.registry import installed

# The suites that can be named as a subject, and the key of their section that lists back ends.
BACKEND_KEYS = {"sparse": "backends", "matmul": "implementations"}
KINDS = {
    "cases": "a file of cases",
    "hat": "a HAT package",
    "models": "a checkpoint",
    "results": "a results folder",
    **{name: f"the suite {name}" for name in BACKEND_KEYS},
}
DEFAULT_CONTEXT = 256  # long enough for the cache to matter, and quick to compile and check


def kind_of(target: str) -> str:
    """A key of KINDS. A suite's name wins over a folder's, which can be given as ./NAME."""
    path = Path(os.path.expanduser(target))
    if target in BACKEND_KEYS:
        return target
    if hub.is_hub_name(target):
        return "models"
    if os.path.isdir(path):
        if (path / "records").is_dir() or any(path.glob("work/*.merged.json")):
            return "results"
        return "hat" if any(path.glob("*.hat")) else "models"
    if os.path.isfile(path) and path.suffix.lower() in (".py", ".hat"):
        return "cases" if path.suffix.lower() == ".py" else "hat"
    cause = "cannot be compared" if os.path.exists(path) else "no such file or folder"
    raise BenchmarkError(
        f"{target}: {cause}. Give a .py file of cases, a .hat file, a checkpoint's folder, a results folder, "
        f"or the suite {' or '.join(BACKEND_KEYS)}."
    )


@dataclass(frozen=True)
class Side:
    target: str
    kind: str
    config: Json  # parsed; with one engine and one dtype
    scratch: Path  # a folder of its own
    backend: str | None = None
    python: str | None = None
    tree: Tree | None = None

    def subjects(self, bench: Bench, hashes: FileMemo, suites: Sequence[str] = MODEL_SUITES) -> list[Subject]:
        """`suites` are those wanted of a checkpoint."""
        if self.kind == "cases":
            return [self._case_file(bench, hashes)]
        config, names = dict(self.config), [self.kind]
        if self.kind == "models":
            config["checkpoints"], names = [self._one_checkpoint()], list(suites)
        elif self.kind == "hat":
            config["hat"] = {**config["hat"], "packages": [self._one_package()]}
        else:
            self._located()
        context = PlanContext(config, self.scratch, hashes)
        listed = [suite for suite in installed(Suite).working.values() if suite.name in names]
        return [
            self._placed(subject) for suite in listed for subject in suite.subjects(context, bench.device)
        ]

    def _located(self) -> str:
        """The target, in this side's revision if it has one."""
        target = os.path.expanduser(self.target)
        if self.tree is None:
            return target
        own = None if self.kind in BACKEND_KEYS else self.tree.counterpart(Path(target))
        if own is not None and self.kind == "cases" and not own.exists():
            own.parent.mkdir(parents=True, exist_ok=True)  # a new benchmark can still time old code
            shutil.copyfile(target, own)
        if own is not None and own.exists():
            return str(own)
        if self.kind == "cases" or self.tree.is_steadybench:
            return target
        raise BenchmarkError(
            f"{self.target}: not a part of both revisions of {self.tree.repository}, so they cannot differ in it. "
            "Commit it, or give two paths."
        )

    def _one_checkpoint(self) -> str:
        located = self._located()
        try:
            found = discover([located])
        except BenchmarkError as error:
            raise BenchmarkError(str(error).removeprefix("`checkpoints`: ")) from error
        if len(found) > 1:
            raise BenchmarkError(
                f"{self.target}: holds {len(found)} checkpoints. Name one, such as {found[0].folder}."
            )
        return located

    def _one_package(self) -> str:
        located = Path(self._located())
        if located.is_dir() and len(files := sorted(located.glob("*.hat"))) > 1:
            raise BenchmarkError(
                f"{self.target}: holds {len(files)} HAT packages. Name one, such as {files[0].name}."
            )
        return str(located)

    def _placed(self, subject: Subject) -> Subject:
        """`subject`, to be run by this side's Python on this side's code."""
        source, environment, python = (
            dict(subject.source),
            dict(subject.environment),
            self.python or subject.python,
        )
        if self.backend:
            source[ONE_BACKEND] = self.backend
        if self.tree is not None and self.kind == "cases":
            environment["PYTHONPATH"] = self.tree.search_path()
            if self.tree.folder != self.tree.repository and not self.scratch.is_relative_to(
                self.tree.repository
            ):
                source[FORBIDDEN_FOLDER] = str(self.tree.repository)
        if self.tree is not None and self.tree.is_steadybench:
            python = self.tree.own_launcher(python or sys.executable, self.scratch / "python")
        return replace(subject, source=source, environment=environment, python=python, needs=None)

    def _case_file(self, bench: Bench, hashes: FileMemo) -> Subject:
        """Listed by a worker, since what the file imports may exist only in this side's environment."""
        path = Path(self._located()).resolve()
        subject = self._placed(Subject("cases", path.name, cases.BUILDER, (), source={"path": str(path)}))
        with Worker(subject, bench.device, max(bench.timeout_s, MIN_START_TIMEOUT_S), bench.log) as worker:
            try:
                listing = worker.call(f"{TURNS}:list_cases")
                require_own_code(worker, subject)
            except WorkerFailure as failure:
                listing = {"outcome": [failure.status, failure.notes]}
        if "outcome" in listing:
            return replace(subject, points=(Point(path.stem, outcome=tuple(listing["outcome"])),))
        points = (Point(point["case"], point["params"], point["mode"]) for point in listing["points"])
        return replace(
            subject,
            points=tuple(point for point in points if point.mode in self.config["cases"]["modes"]),
            files={file: hashes.get(Path(file)) for file in listing["files"]},
        )


def at_default_context(sides: Sequence[Sequence[Subject]]) -> list[list[Subject]]:
    """Checkpoints at DEFAULT_CONTEXT, or at the longest that both can hold."""
    context = int(min(DEFAULT_CONTEXT, *(max_context(side[0]) for side in sides)))

    def moved(subject: Subject) -> Subject:
        by_size = {point.params["batch_size"]: point for point in subject.points}
        points = (replace(point, params={**point.params, "context": context}) for point in by_size.values())
        return replace(subject, points=tuple(points))

    return [[moved(subject) for subject in side] for side in sides]


def whole_failure(subjects: Sequence[Subject]) -> tuple[str, str] | None:
    """The status and cause, if planning found that nothing of a side can be loaded."""
    outcomes = {point.outcome for subject in subjects for point in subject.points}
    outcome = outcomes.pop() if len(outcomes) == 1 else None
    return outcome if outcome and outcome[0] != "skipped" else None
