"""How long a run still has to go, learnt from its finished jobs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from steadybench.pipeline.placement import is_modelled
from steadybench.runner.job import Job

# First guesses, in seconds. They only weigh jobs against each other until such jobs have finished.
_START_S = 2.0
_SHARE_OF_GUESS = 0.2  # unless it is modelled, `seconds_per_point` is generous, for a scheduler's time limit
_OTHER_JOBS_S = {"plot": 2.0, "page": 2.0}
_OTHER_JOB_S = 1.0
_LEFT_WHEN_LATE = 0.2  # of the time so far, for a job that has outlasted its forecast


@dataclass(frozen=True)
class Task:
    title: str
    kind: str
    weight: float
    subject: Hashable = None  # the same for the rounds of one subject
    timed: bool = False

    @staticmethod
    def measuring(job: Job) -> "Task":
        subject = job.subject
        share = 1.0 if is_modelled(subject) else _SHARE_OF_GUESS
        weight = _START_S + share * subject.seconds_per_point * len(subject.points)
        return Task(job.title, subject.suite, weight, (subject.name, job.device.name), subject.timed)

    @staticmethod
    def other(rule: str, output: str) -> "Task":
        return Task(f"{rule}: {output}", rule, _OTHER_JOBS_S.get(rule, _OTHER_JOB_S))


def _likenesses(task: Task) -> tuple[Hashable, ...]:
    """The groups that it belongs to, the most telling first."""
    return (task.kind, task.subject), (task.kind,), *(["timed"] if task.timed else [])


class Forecast:
    """Jobs are taken to run one after another, as timed ones do."""

    def __init__(self, tasks: Mapping[Hashable, Task], clock: Callable[[], float]) -> None:
        self.total, self.done = len(tasks), 0
        self._waiting, self._clock = dict(tasks), clock
        self._running: dict[Hashable, tuple[Task, float]] = {}
        self._seconds: dict[Hashable, float] = defaultdict(float)
        self._weights: dict[Hashable, float] = defaultdict(float)
        self._spent_s = 0.0
        self._waiting_s: float | None = None  # kept between jobs, as there may be thousands
        self._has_timed = any(task.timed for task in tasks.values())

    @property
    def running(self) -> list[Task]:
        return [task for task, _ in self._running.values()]

    def start(self, name: Hashable) -> None:
        if name in self._waiting:
            self._running[name] = self._waiting.pop(name), self._clock()
            self._waiting_s = None

    def finish(self, name: Hashable) -> None:
        if name in self._running:
            task, began = self._running.pop(name)
            seconds = self._clock() - began
            for group in _likenesses(task):
                self._seconds[group] += seconds
                self._weights[group] += task.weight
            self._spent_s, self.done, self._waiting_s = self._spent_s + seconds, self.done + 1, None

    def fail(self, name: Hashable) -> None:
        """It may be tried again, and its time says nothing of the others'."""
        if name in self._running:
            self._waiting[name], self._waiting_s = self._running.pop(name)[0], None

    def _cost_s(self, task: Task) -> float:
        known = next((group for group in _likenesses(task) if self._weights.get(group)), None)
        return task.weight * (self._seconds[known] / self._weights[known] if known else 1.0)

    def outlook(self) -> tuple[float, float | None]:
        """The share of the work that is done, and the seconds left: None while they would be a mere guess."""
        if self._waiting_s is None:
            self._waiting_s = sum(map(self._cost_s, self._waiting.values()))
        spent_s, left_s, now = self._spent_s, self._waiting_s, self._clock()
        for task, began in self._running.values():
            cost_s, so_far_s = self._cost_s(task), now - began
            spent_s += min(so_far_s, cost_s)
            left_s += max(cost_s - so_far_s, _LEFT_WHEN_LATE * so_far_s)
        informed = "timed" in self._weights if self._has_timed else self.done > 0
        return spent_s / (spent_s + left_s) if spent_s else 0.0, left_s if informed else None
