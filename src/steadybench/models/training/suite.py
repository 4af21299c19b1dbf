"""The suite `train`: which points exist, and what identifies each."""

from __future__ import annotations

from dataclasses import replace

from steadybench.files.settings import Schema, Setting, integer, list_of
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject, require_point_count
from steadybench.models import pacer
from steadybench.models.engine_choices import AUTO
from steadybench.models.needs import estimated
from steadybench.models.own import is_own
from steadybench.models.suite import DECODE, MAX_BATCH_SIZE, MAX_CONTEXT, SETTINGS
from steadybench.models.target import TARGET
from steadybench.models.variants import NAMING, Variant, checkpoints, stands_in, variants
from steadybench.plugin.kinds import PLAIN_DTYPES, Derived, PlanContext, Suite

NAME = "train"
BATCH_SIZES, LENGTHS = [4], [64, 256]
# Both are unset by default, or the config that `steadybench init` writes would turn the suite on.
SECTION: Schema = {
    "batch_sizes": Setting(
        None,
        list_of(integer(1, MAX_BATCH_SIZE), split=True, seldom_over=1000),
        f"sequences in a training step; turns the suite on. Unset: {BATCH_SIZES}",
    ),
    "lengths": Setting(
        None,
        list_of(integer(1, MAX_CONTEXT), split=True),
        f"tokens in each sequence; turns the suite on. Unset: {LENGTHS}",
    ),
}
COLUMNS = (
    *("checkpoint", "engine", "dtype", "context", "batch_size"),
    *("tokens_per_s", "flops", "pct_of_peak_compute", "state_mb", "weights"),
)
# Each engine that trains: its builder, and what it needs beside the engine's own libraries.
_TRAINERS = {
    "xla": (f"{__package__}.with_xla:build", ("optax",)),
    "transformers": (f"{__package__}.with_transformers:build", ()),
}


def _variants(context: PlanContext, device: Device) -> list[Variant]:
    """`auto` is `xla` here, whose only setting is for a cache that training does not keep."""
    config = context.config
    engines = list(dict.fromkeys("xla" if name == AUTO else name for name in config["engines"]))
    settings = {name: own for name, own in config["engine_settings"].items() if name != "xla"}
    checkpoints(context)  # found once for all suites
    shared = {name: value for name, value in context.shared.items() if not name.startswith("variants ")}
    config = {**config, "engines": engines, "engine_settings": settings}
    return variants(replace(context, config=config, shared=shared), device)


def _why_not(variant: Variant) -> str | None:
    source, engine, dtype = variant.checkpoint.found.source, *map(variant.base.columns.get, NAMING[1:3])
    if variant.checkpoint.problem:
        return None
    if is_own(source):
        return "a model with an `adapter` cannot be trained, since that has no backward pass"
    if source and source.ready_made:
        return f"a checkpoint in the format {source.format} cannot be trained. Give the model that it was made from"
    if engine not in _TRAINERS:
        return f"the engine {engine} cannot train. Use {' or '.join(_TRAINERS)}"
    if dtype not in PLAIN_DTYPES:
        return f"training has no {dtype}. Use {' or '.join(PLAIN_DTYPES)}"
    return None


def _subject(variant: Variant, points: list[Point]) -> Subject:
    if reason := _why_not(variant):
        variant = replace(variant, outcome=("skipped", reason))
    base = variant.subject(NAME, points)
    if variant.outcome:
        return replace(base, needs=None, products=())
    builder, libraries = _TRAINERS[base.columns["engine"]]
    return replace(base, builder=builder, libraries=(*base.libraries, *libraries))


def subjects(context: PlanContext, device: Device) -> list[Subject]:
    section = context.config[NAME]
    sizes, lengths = section["batch_sizes"] or BATCH_SIZES, section["lengths"] or LENGTHS
    require_point_count(NAME, len(sizes) * len(lengths))
    shapes = [{"batch_size": size, "context": length} for size in sizes for length in lengths]
    # Smallest first: on an accelerator, JAX cannot reset its peak of memory.
    shapes.sort(key=lambda shape: (shape["batch_size"] * shape["context"], shape["context"]))
    points = [Point(NAME, shape, columns=shape) for shape in shapes]
    return [_subject(variant, points) for variant in _variants(context, device)]


SUITE = Suite(
    NAME,
    subjects,
    SECTION,
    SETTINGS,
    COLUMNS,
    naming=NAMING,
    parameters=("context", "batch_size"),
    plots=(Derived(NAME, f"{__package__}.plot:train"),),
    answers=(*DECODE.answers, f"{__package__}.answers:answers"),
    closing=f"{__package__}.closing:closing_lines",
    joins=lambda config: any(config[NAME].values()),
    target=TARGET,
    arrange=pacer.paced,
    stands_in=stands_in,
    estimate=estimated,
    rank=15,
)
