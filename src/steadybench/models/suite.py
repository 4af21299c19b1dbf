"""The suites `prefill`, `decode` and `batch`: which points exist, and what identifies each."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import FileMemo
from steadybench.files.settings import (
    Schema,
    Setting,
    boolean,
    choice,
    integer,
    list_of,
    positive_number,
    text,
)
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models import hub, pacer
from steadybench.models.architecture import DTYPE_BYTES
from steadybench.models.configs import regular
from steadybench.models.discovery import DEFAULT_FOLDER, discover
from steadybench.models.losses import val_loss
from steadybench.models.search import Found, storable
from steadybench.models.source import PEFT, missing_weights, review
from steadybench.models.weight_files import looks_like_weights
from steadybench.plugin.kinds import Derived, Engine, PlanContext, Source, Suite, Target
from steadybench.plugin.registry import named, on_device

MAX_CONTEXT = 1 << 24
MAX_BATCH_SIZE = 1 << 20
AUTO = "auto"
# The demos' sweeps, where the config gives none. Attention's variants differ only at long contexts.
DEMO_SWEEPS = {
    "prefill": {"lengths": [8, 32, 128]},
    "decode": {"contexts": [32, 256, 2048]},
    "batch": {"sizes": [1, 4, 16]},
}
# Estimates for a scheduler. Weights stored in bfloat16 double when they are loaded as float32.
_LIBRARIES_MB = 2000
_MEMORY_PER_FILE_MB = 3
# A model's cache holds about this many bytes per token for each MB of weights (SmolLM2: 170).
_CACHE_BYTES_PER_FILE_MB = 200
_SECONDS_PER_POINT, _SECONDS_PER_FILE_MB = 5.0, 0.1

_DTYPE_ALIASES = {"fp32": "float32", "f32": "float32", "bf16": "bfloat16"}
SETTINGS: Schema = {
    "checkpoints": Setting(
        None,
        list_of(text),
        "run folders, folders of them, globs, Hugging Face folders or hf:ORG/NAME; unset: runs/, else the demos",
    ),
    "engines": Setting(
        ["xla"],
        list_of(named(Engine, aliases=[(AUTO, AUTO)]), split=True),
        "xla (if unset), transformers, native, a plug-in's, or auto: native on a CPU with a compiler, else xla",
        suggested=[AUTO],
    ),
    "dtypes": Setting(
        ["float32"], list_of(choice(*DTYPE_BYTES, aliases=_DTYPE_ALIASES), split=True), ", ".join(DTYPE_BYTES)
    ),
    "random_weights": Setting(
        False, boolean, "time a folder that has a config but no weights, with random ones"
    ),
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
    },
}
_LENGTHS = list_of(integer(1, MAX_CONTEXT), split=True)
_SECTIONS = {
    "prefill": {"lengths": Setting([64, 128, 256, 512], _LENGTHS, "prompt lengths, in tokens")},
    "decode": {"contexts": Setting([64, 128, 256, 512], _LENGTHS, "tokens that a step attends over")},
    "batch": {
        "sizes": Setting(
            [1, 4, 16, 64, 128, 256],
            list_of(integer(1, MAX_BATCH_SIZE), split=True, seldom_over=1000),
            "sequences in a step",
        ),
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


@dataclass(frozen=True)
class _Checkpoint:
    """What planning knows of a checkpoint."""

    found: Found
    problem: str | None
    columns: Json
    identity: Json = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    file_mb: float = 0.0


def _checkpoints(context: PlanContext) -> list[_Checkpoint]:
    if "checkpoints" not in context.shared:
        allowed = context.config["random_weights"]
        found = discover(context.config["checkpoints"])
        context.shared["checkpoints"] = [_identify(each, context.hashes, allowed) for each in found]
    return context.shared["checkpoints"]


def _identify(found: Found, hashes: FileMemo, random_allowed: bool) -> _Checkpoint:
    source = found.source
    columns: dict[str, Any] = {"checkpoint": found.name}
    if source is None:
        return _Checkpoint(found, found.problem, columns)
    try:
        if not (source.weight_files or random_allowed or found.is_demo):
            raise missing_weights(source, "set `random_weights: true`")
        columns["weights"] = "trained" if source.weight_files else "random"
        notes = review(source)
        files = {str(path): hashes.get(regular(path)) for path in source.weight_files}
    except (BenchmarkError, OSError) as error:
        return _Checkpoint(found, storable(str(error)), columns)
    if source.format == PEFT:
        columns["base_model"] = storable(str(source.config_path.parent))
        columns["weights_file"] = source.weight_files[-1].name
    if source.weight_files:
        loss, remarks = val_loss(found.folder, source.weight_files, hashes)
        columns |= {} if loss is None else {"val_loss": loss}
        notes += remarks
    if notes:
        columns["note"] = storable("; ".join(notes))
    identity = {
        "format": source.format,
        "config": source.config,
        "weights": {os.path.basename(path): content for path, content in files.items()},
    }
    return _Checkpoint(found, None, columns, identity, files, sum(map(os.path.getsize, files)) / 1e6)


def _subjects(
    suite: str, sweep: Callable[[Json], list[tuple[int, int]]], context: PlanContext, device: Device
) -> Sequence[Subject]:
    """`sweep` gives the (batch size, context) of each point from the suite's section."""
    section = context.config[suite]
    if all(checkpoint.found.is_demo for checkpoint in _checkpoints(context)):
        unset = {name for name, setting in _SECTIONS[suite].items() if section[name] is setting.default}
        section = section | {name: own for name, own in DEMO_SWEEPS.get(suite, {}).items() if name in unset}
    shapes = sweep(section)
    engines = dict.fromkeys(
        _automatic(device, context) if name == AUTO else name for name in context.config["engines"]
    )
    return [
        _subject(suite, checkpoint, engine, dtype, shapes, device, context)
        for checkpoint in _checkpoints(context)
        for engine in engines
        for dtype in context.config["dtypes"]
    ]


def _stands_in(config: Json) -> str | None:
    if config["checkpoints"] is None and not os.path.lexists(DEFAULT_FOLDER):
        return f"{DEFAULT_FOLDER}/ is missing. Restore it, or set `checkpoints`; for the demos, use another folder"
    return None


def _automatic(device: Device, context: PlanContext) -> str:
    return (
        "native" if device.kind == "cpu" and _engine("native", device, context)[1].get("compiler") else "xla"
    )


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


def _why_not(engine: Engine, source: Source, device: Device) -> str | None:
    if source.reader is None if engine.formats is None else source.format not in engine.formats:
        readable = f"; it reads only {', '.join(engine.formats)}" if engine.formats else ""
        return f"the engine {engine.name} does not read the format {source.format}{readable}"
    if device.kind not in engine.devices:
        return f"the engine {engine.name} runs only on {' or '.join(engine.devices)}"
    return None


def _engine(name: str, device: Device, context: PlanContext) -> tuple[Engine, Json, str | None]:
    """Once for all checkpoints."""
    if (slot := f"engine {name} {device.name}") not in context.shared:
        context.shared[slot] = on_device(Engine(name, ""), device, "engine")
    return context.shared[slot]


def _subject(
    suite: str,
    checkpoint: _Checkpoint,
    engine: str,
    dtype: str,
    shapes: list[tuple[int, int]],
    device: Device,
    context: PlanContext,
) -> Subject:
    found, own_identity, fault = _engine(engine, device, context)
    name, source = checkpoint.found.name, checkpoint.found.source
    identity = {**checkpoint.identity, **own_identity, "engine": engine}
    memory_mb = _LIBRARIES_MB + _MEMORY_PER_FILE_MB * checkpoint.file_mb
    subject = partial(
        Subject,
        builder=found.builder,
        forked=True,
        source=source.to_json() if source else {},
        libraries=found.libraries,
        code=(source.reader,) if source and source.reader else (),
        files=checkpoint.files,
        configs=(str(source.config_path),) if source else (),
        seconds_per_point=_SECONDS_PER_POINT + _SECONDS_PER_FILE_MB * checkpoint.file_mb,
    )
    load = subject(
        suite="load",
        name=f"{name} ({engine})",
        points=(Point("load"),),
        identity=identity | {"dtype": "float32"},
        timed=False,
        memory_mb=round(memory_mb),
    )
    problem, reason = checkpoint.problem or fault, source and _why_not(found, source, device)
    outcome = (checkpoint.found.status, problem) if problem else ("skipped", reason) if reason else None
    points = []
    for batch_size, length in shapes:
        params = {"batch_size": batch_size, "context": length}
        points.append(Point(suite, params, columns=params, outcome=outcome))
    most_tokens = max(batch_size * length for batch_size, length in shapes)
    return subject(
        suite=suite,
        name=f"{name} ({engine}, {dtype})",
        points=tuple(points),
        identity=identity | {"dtype": dtype},
        columns={**checkpoint.columns, "engine": engine, "dtype": dtype},
        needs=None if outcome else load,
        memory_mb=round(memory_mb + most_tokens * _CACHE_BYTES_PER_FILE_MB * checkpoint.file_mb / 1e6),
    )


def _only(config: Json, path: str) -> Json:
    try:
        found = discover([path])
    except BenchmarkError as error:
        raise BenchmarkError(str(error).removeprefix("`checkpoints`: ")) from error
    usable = [each for each in found if each.source]
    if not usable and (len(found) > 1 or found[0].status == "skipped"):
        raise BenchmarkError(found[0].problem)
    nearest = min((each.depth for each in usable), default=0)
    usable = [each for each in usable if each.depth == nearest]  # a model, and not its earlier checkpoints
    if len(usable) > 1:
        raise BenchmarkError(
            f"{path}: holds {len(usable)} checkpoints. Name one, such as {usable[0].folder}."
        )
    return {**config, "checkpoints": [path if len(found) == 1 else str(usable[0].folder)]}


NAMES = ("prefill", "decode", "batch")
TARGET = Target(
    "a checkpoint",
    lambda given: (
        hub.is_hub_name(given) or os.path.isdir(given) or looks_like_weights(os.path.basename(given))
    ),
    _only,
)
_TABLES = (
    Derived("summary", "steadybench.models.summary:summary_table", NAMES),
    Derived("serving", "steadybench.models.serving:serving_table", ("batch",), section="serving"),
)
_PLOTS = tuple(
    Derived(name, f"steadybench.models.plots:{name}", tables)
    for name, tables in {
        **{f"{suite}_scaling": (suite,) for suite in ("decode", "prefill", "batch")},
        **{"kv_cache": ("decode",), "pareto": ("decode",), "devices": NAMES},
    }.items()
)


def _suite(name: str, sweep: Callable[[Json], list[tuple[int, int]]]) -> Suite:
    return Suite(
        name,
        partial(_subjects, name, sweep),
        _SECTIONS[name],
        SETTINGS,
        COLUMNS,
        naming=("checkpoint", "engine", "dtype"),
        parameters=("context", "batch_size"),
        tables=_TABLES,
        plots=_PLOTS,
        answers=("steadybench.models.answers:answers",),
        closing="steadybench.models.closing:closing_lines",
        target=TARGET,
        arrange=_arranged,
        stands_in=_stands_in,
        rank=10 + NAMES.index(name),
    )


PREFILL = _suite("prefill", lambda section: [(1, length) for length in sorted(section["lengths"])])
DECODE = _suite("decode", lambda section: [(1, context) for context in sorted(section["contexts"])])
BATCH = _suite("batch", lambda section: [(size, section["context"]) for size in sorted(section["sizes"])])
