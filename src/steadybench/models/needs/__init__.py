"""What a model's job will take in memory and time, before anything is loaded.

The figures are fitted to whole jobs, which `scripts/check-requests` measures. Those for accelerators are assumed.
"""

from __future__ import annotations

import math
from dataclasses import replace

from steadybench.measure.devices import Device
from steadybench.measure.suite import Subject
from steadybench.models.architecture import Architecture
from steadybench.models.costs import MB
from steadybench.models.needs import memory, seconds
from steadybench.models.needs.engines import converter
from steadybench.models.needs.size import Size, size_of
from steadybench.models.needs.work import Work, value_bytes
from steadybench.plugin.kinds import Conversion, Source

# A worker skips what would take over 85% of the free memory.
MARGIN = 1.2
SUPERVISOR_MB = 200  # with the two Snakemake processes above it on a cluster's node
LOAD_HOST = Device(threads=2)  # a load job's cores are not known when it is listed; it mostly has four


def _requested_mb(held_bytes: float) -> int:
    return math.ceil(MARGIN * held_bytes / MB + SUPERVISOR_MB)


def estimated(subject: Subject, device: Device) -> Subject:
    """With the host's memory and the time that its points take there. Those that will be skipped take none."""
    if not (subject.source and any(point.outcome is None for point in subject.points)):
        return replace(subject, memory_mb=SUPERVISOR_MB, seconds_per_point=0.0)
    work = Work.of(subject)
    points = [
        point
        for point in subject.points
        if point.outcome is None and point.params.get("context", 0) <= work.size.max_context
    ]
    return replace(
        subject,
        memory_mb=_requested_mb(memory.host_bytes(work, points, device)),
        seconds_per_point=seconds.worker_s(work, points, device) / len(subject.points),
    )


def conversion_mb(step: Conversion, source: Source) -> int:
    quantises = (value_bytes(step.name) or 2) < 2
    return _requested_mb(converter(step.function).held_bytes(size_of(source), quantises))


def device_memory_mb(
    model: Architecture, dtype: str, case: str, batch_size: int, context: int, engine: str = "xla"
) -> float:
    """The most of an accelerator's memory that one point holds: weights, cache and temporaries, with no margin.

    `case` is prefill, decode or train. A decode point includes the prefill that fills its cache.
    """
    work = Work(Size.of(model), engine, dtype)
    return (
        memory.weight_bytes(work) * (case != "train") + memory.point_bytes(work, case, batch_size, context)
    ) / MB
