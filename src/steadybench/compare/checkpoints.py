"""Which points of two checkpoints to compare, and whether their logits should agree.

Every point is compiled again in every pair and takes a share of the risk, so a whole sweep would leave a
minute's budget without a verdict. One long prefill and one long decode step say most of it.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from steadybench.compare.outputs import Rule
from steadybench.measure.suite import Subject
from steadybench.models.architecture import DTYPE_BYTES
from steadybench.models.decoder.formats import AUTO
from steadybench.models.pacer import max_context
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import tolerance

DEFAULT_SUITES = ("prefill", "decode")
DEFAULT_CONTEXT = 256  # long enough for the cache to matter, and quick to compile and check
ONE_DECODER = {"xla", "native"}  # these draw the same random weights, in any dtype


def logits_rule(a: Subject, b: Subject) -> Rule:
    from steadybench.models.readers.formats import read_architecture

    if any(a.identity.get(name) != b.identity.get(name) for name in ("config", "weights")):
        return Rule(never="the checkpoints differ")
    engines, dtypes = ({side.identity[name] for side in (a, b)} for name in ("engine", "dtype"))
    if not a.identity.get("weights") and len(engines) + len(dtypes) > 2 and not engines <= ONE_DECODER:
        return Rule(never="each side draws its own random weights")
    caches = {side.identity.get("settings", {}).get("cache_type", AUTO) for side in (a, b)}
    if dtypes - DTYPE_BYTES.keys() or caches != {AUTO} or any(side.products for side in (a, b)):
        return Rule(never="each format rounds in its own way, and has a check of its own")
    has_experts = True
    with contextlib.suppress(Exception):
        has_experts = read_architecture(Source.from_json(a.source)).experts is not None
    foreign = len(engines) > 1 and not engines <= {*ONE_DECODER, "transformers", "torch-compile"}
    return Rule(
        excuse="a plug-in's engine may return something else than these logits" if foreign else None,
        logits=max(tolerance(dtype, has_experts) for dtype in dtypes),
    )


def at_longest(subjects: Sequence[Subject]) -> list[Subject]:
    """Each with only the last point of its sweep that all of them can hold."""
    limit = min(map(max_context, subjects))
    points = subjects[0].points
    last = max((number for number, point in enumerate(points) if point.params["context"] <= limit), default=0)
    return [replace(subject, points=(subject.points[last],)) for subject in subjects]


def at_default_context(sides: Sequence[Sequence[Subject]]) -> list[list[Subject]]:
    """Checkpoints at DEFAULT_CONTEXT, or at the longest that both can hold."""
    context = int(min(DEFAULT_CONTEXT, *(max_context(side[0]) for side in sides)))

    def moved(subject: Subject) -> Subject:
        by_size = {point.params["batch_size"]: point for point in subject.points}
        points = (replace(point, params={**point.params, "context": context}) for point in by_size.values())
        return replace(subject, points=tuple(points))

    return [[moved(subject) for subject in side] for side in sides]
