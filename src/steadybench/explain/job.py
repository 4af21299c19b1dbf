"""A job of the `profile` suite."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.explain import views
from steadybench.explain.explanation import tolls
from steadybench.explain.profile import take_profiles
from steadybench.explain.selection import NAME
from steadybench.explain.times import Times, lined_up
from steadybench.measure.suite import Subject
from steadybench.records.result import BenchmarkResult
from steadybench.runner.crew import Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import Evidence, unmeasured

PARTS, STACKS = "parts", "stacks"  # keys of a result's details
MAX_PARTS, MAX_STACKS, MAX_CALLEES = 200, 400, 5
OFF = 0.25  # a sum that misses the whole by more gets a note
REST = "(all others)"


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _callees(group: views.Group, times: Times, ms: np.ndarray) -> str:
    shares: dict[str, float] = defaultdict(float)
    for number in group.members:
        shares[views.callee(times.stacks[number])] += ms[number] / (ms[group.members].sum() or 1)
    largest = sorted((name for name in shares if name), key=lambda name: -shares[name])[:MAX_CALLEES]
    return ", ".join(f"{name} {shares[name]:.0%}" for name in largest if shares[name] >= 0.01)


def _details(times: Times) -> dict[str, Any]:
    (workers,), (calls,) = times.ms, times.calls
    ms = views.typical(workers)
    own = [(float(views.typical(group.sums(workers))), group) for group in views.groups(times, views.owner)]
    own = sorted((each for each in own if each[0]), key=lambda each: -each[0])
    parts: list[dict[str, Any]] = [
        {
            **{"name": group.frame.name, "kind": group.kind, "own_ms": own_ms},
            "calls": round(calls[group.frame], 2) if group.frame in calls else None,
            **{"where": group.place(times, ms), "operations": _callees(group, times, ms)},
        }
        for own_ms, group in own[:MAX_PARTS]
    ]
    if rest := own[MAX_PARTS:]:
        parts.append({"name": REST, "kind": "other", "own_ms": sum(own_ms for own_ms, _ in rest)})
    total = sum(own_ms for own_ms, _ in own)
    added, left = tolls(times)
    return {
        **{"call_ms": _rounded(times.plain_ms[0]), "profiler": times.profiler},
        **{"profiler_pct": round(added, 1), "left_pct": round(left, 1)},
        "flags": "contended" * times.contended,
        PARTS: [
            part | {"own_ms": _rounded(own_ms := part["own_ms"]), "share_pct": round(100 * own_ms / total, 2)}
            for part in parts
        ],
        STACKS: [
            [[frame[:2] for frame in times.stacks[number]], _rounded(ms[number])]
            for number in np.argsort(-ms)[:MAX_STACKS]
        ],
    }


def take_round(runner: Runner, subject: Subject, check: bool, trace_stem: Path | None) -> Iterator[Evidence]:
    """A worker gets the subject as its own suite made it."""
    own, device = subject.source[NAME], runner.bench.device
    original = replace(subject, suite=own["suite"], identity=own["identity"])
    for point in subject.points:
        try:
            profiles = [take_profiles(runner, [original], [point])[0] for _ in range(own["workers"])]
        except Unmeasured as failure:
            (cause,) = filter(None, failure.failures)
            yield unmeasured(subject, point, device, cause.status, cause.notes, cause.retry), []
        except BenchmarkError as error:
            yield unmeasured(subject, point, device, "error", str(error)), []
        else:
            details = _details(lined_up([profiles], [str(subject.source.get("path"))]))
            share = sum(part["own_ms"] for part in details[PARTS]) / details["call_ms"]
            note = f"the parts add up to {share:.0%} of a call without the profiler" * (abs(share - 1) > OFF)
            yield (
                BenchmarkResult(
                    point.case, NAME, point.mode, device.name, dict(point.params), notes=note, details=details
                ),
                [],
            )
