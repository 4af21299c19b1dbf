"""A round of `quality`. Each window is a request of its own, so `timeout_s` limits a window and not the text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.measure.suite import Point, Subject
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.runner.crew import Crew
from steadybench.runner.loop import Runner

ADVANCE = "steadybench.models.quality.scoring:advance"


def take_round(
    runner: Runner, subject: Subject, check: bool, trace_stem: Path | None
) -> Iterator[rounds.Evidence]:
    shared = runner.bench.scratch and str(runner.bench.scratch / "reference-logits")

    def step(crew: Crew, points: Sequence[Point]) -> BenchmarkResult:
        while crew.alone(0, ADVANCE, shared=shared):
            pass
        return rounds.sampler(check)(crew, points)

    return rounds.take_round(runner, subject, check, None, step=step)
