"""The suites `prefill`, `decode` and `batch`: which points exist, and what identifies each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from steadybench.files.settings import Schema, Setting, integer, list_of, positive_number
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models import pacer
from steadybench.models.needs import estimated
from steadybench.models.target import TARGET
from steadybench.models.variants import NAMING, checkpoints, stands_in, variants
from steadybench.models.variants import SETTINGS as VARIANT_SETTINGS
from steadybench.plugin.kinds import Derived, PlanContext, Suite

MAX_CONTEXT = 1 << 24
MAX_BATCH_SIZE = 1 << 20
# The demos' sweeps, where the config gives none. Attention's variants differ only at long contexts.
DEMO_SWEEPS = {
    "prefill": {"lengths": [8, 32, 128]},
    "decode": {"contexts": [32, 256, 2048]},
    "batch": {"sizes": [1, 4, 16]},
}

_LENGTHS = list_of(integer(1, MAX_CONTEXT), split=True)
_BATCH_SIZES = list_of(integer(1, MAX_BATCH_SIZE), split=True, seldom_over=1000)
SETTINGS: Schema = {
    **VARIANT_SETTINGS,
    **pacer.SETTINGS,
    "serving": {
        "memory_budget_mb": Setting(
            [4000.0], list_of(positive_number), "room for the weights and the KV cache"
        ),
        "latency_limit_ms": Setting(
            [100.0],
            list_of(positive_number, seldom_over=5000),
            "the longest that a sequence may wait for a token",
        ),
        "prompt_tokens": Setting(
            None, _LENGTHS, "with output_tokens: the request that capacity.csv is about"
        ),
        "output_tokens": Setting(None, _LENGTHS, "tokens in its answer"),
        "ttft_limit_ms": Setting(
            None,
            list_of(positive_number),
            "the longest that it may wait for its first token; unset: no limit",
        ),
        "batch_sizes": Setting(
            [1, 2, 4, 8, 32], _BATCH_SIZES, "those at which its steps are timed; no estimate goes beyond them"
        ),
    },
}
_SECTIONS = {
    "prefill": {"lengths": Setting([64, 128, 256, 512], _LENGTHS, "prompt lengths, in tokens")},
    "decode": {"contexts": Setting([64, 128, 256, 512], _LENGTHS, "tokens that a step attends over")},
    "batch": {
        "sizes": Setting([1, 4, 16, 64, 128, 256], _BATCH_SIZES, "sequences in a step"),
        "context": Setting(256, integer(1, MAX_CONTEXT), "tokens that each sequence attends over"),
    },
}
COLUMNS = (
    "checkpoint",
    "engine",
    "dtype",
    "context",
    "batch_size",
    "tokens_per_s",
    "kv_cache_mb",
    "kv_cache_allocated_mb",
    "val_loss",
    "weights",
)


def _subjects(
    suite: str, sweep: Callable[[Json], list[tuple[int, int]]], context: PlanContext, device: Device
) -> Sequence[Subject]:
    """`sweep` gives the (batch size, context) of each point from the suite's section."""
    section = context.config[suite]
    if all(checkpoint.found.is_demo for checkpoint in checkpoints(context)):
        unset = {name for name, setting in _SECTIONS[suite].items() if section[name] is setting.default}
        section = section | {name: own for name, own in DEMO_SWEEPS.get(suite, {}).items() if name in unset}
    shapes = [{"batch_size": batch_size, "context": length} for batch_size, length in sweep(section)]
    points = [Point(suite, shape, columns=shape) for shape in shapes]
    return [variant.subject(suite, points) for variant in variants(context, device)]


def _arranged(context: PlanContext, subjects: Sequence[Subject]) -> list[Subject]:
    """A batch of one is a decode step, so it is measured once, by `decode`, unless `batch` alone is profiled."""
    found, profiled = [], context.config["profile"]
    for subject in pacer.paced(context, subjects):
        first, *rest = subject.points
        if (
            subject.suite == "batch"
            and first.params["batch_size"] == 1
            and ("decode" in profiled or "batch" not in profiled)
        ):
            step = (replace(first, case="decode"),)
            found.append(
                replace(subject, suite="decode", name=f"{subject.name}, as a batch of 1", points=step)
            )
            subject = replace(subject, points=tuple(rest))
        found += [subject] if subject.points else []
    return found


NAMES = ("prefill", "decode", "batch")
_TABLES = (
    Derived("summary", "steadybench.models.summary:summary_table", (*NAMES, "quality")),
    Derived("serving", "steadybench.models.serving:serving_table", ("batch",), section="serving"),
)
_PLOTS = tuple(
    Derived(name, f"steadybench.models.plots:{name}", tables)
    for name, tables in {
        **{f"{suite}_scaling": (suite,) for suite in ("decode", "prefill", "batch")},
        **{"kv_cache": ("decode",), "pareto": ("decode", "quality"), "devices": NAMES},
    }.items()
)


def _suite(name: str, sweep: Callable[[Json], list[tuple[int, int]]]) -> Suite:
    return Suite(
        name,
        partial(_subjects, name, sweep),
        _SECTIONS[name],
        SETTINGS,
        COLUMNS,
        naming=NAMING,
        parameters=("context", "batch_size"),
        tables=_TABLES,
        plots=_PLOTS,
        answers=("steadybench.models.answers:answers",),
        closing="steadybench.models.closing:closing_lines",
        target=TARGET,
        arrange=_arranged,
        stands_in=stands_in,
        estimate=estimated,
        rank=10 + NAMES.index(name),
    )


PREFILL = _suite("prefill", lambda section: [(1, length) for length in sorted(section["lengths"])])
DECODE = _suite("decode", lambda section: [(1, context) for context in sorted(section["contexts"])])
BATCH = _suite("batch", lambda section: [(size, section["context"]) for size in sorted(section["sizes"])])
