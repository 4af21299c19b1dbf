"""The loop that starts, loads and replaces workers, one or several at a time. A crash costs one point."""

import contextlib
import time
from collections import ChainMap, defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import signature
from steadybench.measure.environment import machine
from steadybench.measure.loaded import FILE, Names
from steadybench.measure.remote import BETWEEN, WorkerFailure
from steadybench.measure.suite import Point, Subject
from steadybench.records.environment import Environment
from steadybench.runner.crew import Bench, Crew, Start, Unmeasured

Found = TypeVar("Found")
BEFORE, AFTER = "before", "after"  # when to time the probes


@dataclass
class Runner:
    """Its caller holds the machine's lock. `environments`, `probes`, `used` and `remarks` fill in as it goes."""

    bench: Bench
    own_folders: Sequence[str] | None = None  # if given, workers tell what they used outside these
    used: Names = field(default_factory=dict)
    installed: dict[str, str] = field(default_factory=dict)  # as in `Crew`
    remarks: list[str] = field(default_factory=list)  # on the latest point
    environments: dict[int, Environment] = field(default_factory=dict)  # by side
    probes: list[dict[str, float]] = field(default_factory=list)
    start_s: float = 0.0  # what the latest workers took to start and load, for each of their points
    readyings: dict[str, list[float]] = field(
        default_factory=lambda: defaultdict(list)
    )  # each point's seconds
    _signatures: dict[str, list[int]] = field(default_factory=dict)
    _described: dict[int, Any] = field(default_factory=dict)  # what each side's environment was told by
    _told: set[str] = field(default_factory=set)  # names of subjects that have told what they use
    _asked: dict[int, Names] = field(default_factory=dict)  # the present crew's sides, with what they used
    _used_before: Names = field(default_factory=dict)  # by earlier crews
    _on_leaving: dict[int, WorkerFailure] = field(default_factory=dict)  # the latest point's, by side
    _unforkable: set[str] = field(default_factory=set)  # names of subjects

    def serve(
        self,
        subjects: Sequence[Subject],
        step: Callable[[Crew, Sequence[Point]], Found],
        start: Start | None = None,
        probes: Container[str] = (),
        side: int = 0,
    ) -> Iterator[Found | Unmeasured]:
        """For each point in order, `step(crew, that point of each subject)`, or why there is nothing.

        The subjects are the sides from `side` on. `probes` holds BEFORE, AFTER, both or neither. Raises
        BenchmarkError if the device cannot be used or a subject's files change.
        """
        start, names = start or Start(), {subject.name for subject in subjects}
        if self.own_folders is not None and any(subject.home for subject in subjects):
            # At once, a file that one side opens would count for the other too.
            start = replace(start, in_turn=True)
        waiting = deque(zip(*(subject.points for subject in subjects), strict=True))
        while waiting:
            if any(number not in self.environments for number in range(side, side + len(subjects))):
                here = machine(self.bench.device)
                self.environments = dict.fromkeys(range(side, side + len(subjects)), here) | self.environments
            self.require_unchanged_files(subjects)
            rest = [
                replace(subject, points=points)
                for subject, points in zip(subjects, zip(*waiting, strict=True), strict=True)
            ]
            start = replace(start, forked=()) if names & self._unforkable else start
            with Crew(rest, self.bench, start) as crew:
                began = time.monotonic()  # without the start of a warm parent, which later crews are spared
                try:
                    self._load(crew, side, BEFORE in probes)
                except Unmeasured as failure:
                    if failure.unforkable:
                        self._unforkable |= names
                        continue
                    yield from [failure] * len(waiting)
                    return
                self.start_s = (time.monotonic() - began) / len(waiting)
                while waiting:
                    try:
                        found: Found | Unmeasured = step(crew, waiting[0])
                    except Unmeasured as failure:
                        if failure.unforkable:
                            self._unforkable |= names
                            break
                        found = failure
                    waiting.popleft()
                    self.installed |= crew.installed
                    is_spoilt = self._settle(crew)
                    if self._on_leaving and not isinstance(found, Unmeasured):
                        found = Unmeasured([self._on_leaving.get(number) for number in range(len(rest))])
                    self.require_unchanged_files(subjects)
                    yield found
                    # Running out of memory can leave a library unusable.
                    if is_spoilt or not crew.alive or (isinstance(found, Unmeasured) and found.out_of_memory):
                        break
                else:
                    if AFTER in probes:
                        self._probe(crew, settle=False)

    def _describe(self, crew: Crew, first_side: int) -> None:
        askers = {side: (each.python, each.libraries) for side, each in enumerate(crew.subjects, first_side)}
        if askers.items() <= self._described.items():
            return
        for side, described in enumerate(crew.together("describe"), first_side):
            known = self.environments[side]
            hardware = known.hardware
            if hardware and described["tpu"]:
                hardware = replace(hardware, accelerator=described["tpu"])
            self.environments[side] = replace(known, hardware=hardware, **described["software"])
        self._described |= askers

    def _load(self, crew: Crew, first_side: int, probed: bool) -> None:
        self._describe(crew, first_side)
        self._begin(crew)
        try:
            crew.load()
        except Unmeasured:
            self._settle(crew)  # a skip may rest on a file that is missing
            raise
        finally:
            self.require_unchanged_files(crew.subjects)
        self._settle(crew)
        if probed:
            self._probe(crew, settle=True)
            if not crew.alive:
                raise Unmeasured([WorkerFailure("crashed", "the worker died while probing the device")])
        crew.start_timing()

    def _begin(self, crew: Crew) -> None:
        """A subject without code of the user's loads the same each time, so only its first worker is asked."""
        self._asked, self._used_before = {}, self.used
        for side, subject in enumerate(crew.subjects):
            if subject.home or (self.own_folders is not None and subject.name not in self._told):
                try:
                    crew.alone(side, f"{BETWEEN}:begin", home=subject.home, ignored=self.own_folders)
                    self._asked[side] = {}
                except Unmeasured:
                    if not crew.alive:  # else it runs an earlier revision, which knows no such request
                        raise
        self._told |= {subject.name for subject in crew.subjects}

    def _settle(self, crew: Crew) -> bool:
        """Whether the crew is unfit for another point."""
        self.remarks, self._on_leaving, is_spoilt = [], {}, False
        for side in self._asked:
            try:
                said = crew.call(side, f"{BETWEEN}:settle") if crew.workers[side].alive else None
            except WorkerFailure:
                is_spoilt = True
                continue
            if said and said["used"] is not None:
                # A ratio names its pacer's key, which holds these. An edit to one must not cost the others' rounds.
                subject = crew.subjects[side]
                keyed = {f"{FILE}:{path}" for path in subject.files if subject.pacing}
                self._asked[side] = {name: same for name, same in said["used"].items() if name not in keyed}
                self.used = dict(ChainMap(*self._asked.values(), self._used_before))
            if said and said.get("failure"):
                self._on_leaving[side] = WorkerFailure(**said["failure"])
            self.remarks += said["remarks"] if said else []
            is_spoilt |= bool(said and said["spoilt"])
        return is_spoilt

    def _probe(self, crew: Crew, settle: bool) -> None:
        with contextlib.suppress(WorkerFailure):  # as for want of memory: the points still count
            self.probes.append(crew.call(0, "probe", settle=settle))

    def require_unchanged_files(self, subjects: Sequence[Subject]) -> None:
        """Samples from before and after an edit would make a figure that belongs to neither."""
        for path, expected in (file for subject in subjects for file in subject.files.items()):
            with contextlib.suppress(OSError):
                mark = signature(path)
                if mark == self._signatures.get(path) or self.bench.hashes.get(Path(path)) == expected:
                    self._signatures[path] = mark
                    continue
            raise BenchmarkError(
                f"{path}: changed or vanished during the run. Run again once it is complete."
            )
