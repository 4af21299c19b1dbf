"""A round of `quality`. Each window is a request of its own, so the time limit is on a window and not on the text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.measure.suite import Point, Subject
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.runner.crew import MIN_START_TIMEOUT_S, Crew
from steadybench.runner.loop import Runner

ADVANCE = "steadybench.models.quality.scoring:advance"
POINTS_PER_WINDOW = 10  # it is several times a timed prompt, and the reference runs it too


def take_round(
    runner: Runner, subject: Subject, check: bool, trace_stem: Path | None
) -> Iterator[rounds.Evidence]:
    shared = runner.bench.scratch and str(runner.bench.scratch / "reference-logits")

    def step(crew: Crew, points: Sequence[Point]) -> BenchmarkResult:
        crew.workers[0].timeout_s = max(POINTS_PER_WINDOW * runner.bench.timeout_s, MIN_START_TIMEOUT_S)
        while crew.alone(0, ADVANCE, shared=shared):
            pass
        return rounds.sampler(check)(crew, points)

    return rounds.take_round(runner, subject, check, None, step=step)
