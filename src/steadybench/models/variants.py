"""Each way in which the config has a checkpoint run: an engine, a dtype and a choice of that engine's settings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Schema, Setting, boolean
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models import discovery, engine_choices
from steadybench.models.ablation import settings as ablation
from steadybench.models.configs import regular
from steadybench.models.conversions import product_of
from steadybench.models.discovery import DEFAULT_FOLDER, discover
from steadybench.models.engine_choices import AUTO
from steadybench.models.engines.installed import setup_command
from steadybench.models.losses import val_loss
from steadybench.models.needs import LOAD_HOST, estimated
from steadybench.models.own import is_own
from steadybench.models.own.plan import identified, subject_of
from steadybench.models.search import Found, storable
from steadybench.models.source import PEFT, missing_weights, review
from steadybench.plugin.kinds import PLAIN_DTYPES, Engine, PlanContext, Source
from steadybench.plugin.registry import blame, installed, on_device
from steadybench.report.formats import STORED

NAMING = ("checkpoint", "engine", "dtype", "settings")
SETTINGS: Schema = {
    **discovery.SETTINGS,
    **ablation.SETTINGS,
    **engine_choices.SETTINGS,
    "random_weights": Setting(
        False, boolean, "time a folder that has a config but no weights, with random ones"
    ),
}


@dataclass(frozen=True)
class Checkpoint:
    """What planning knows of a checkpoint."""

    found: Found
    problem: str | None
    columns: Json
    identity: Json = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    checkpoint: Checkpoint
    base: Subject  # all but the suite and the points
    outcome: tuple[str, str] | None  # if planning knows that it cannot run
    device: Device

    def subject(self, suite: str, points: Sequence[Point]) -> Subject:
        own = tuple(replace(point, outcome=self.outcome or point.outcome) for point in points)
        return estimated(replace(self.base, suite=suite, points=own), self.device)


def checkpoints(context: PlanContext) -> list[Checkpoint]:
    if "checkpoints" not in context.shared:
        config = context.config
        swept = list(_architectures(config)) if ablation.has_sweep(config) else []
        found = [] if swept and config["checkpoints"] is None else discover(config["checkpoints"])
        if clashes := {each.name for each in found} & {each.found.name for each in swept}:
            raise BenchmarkError(
                f"a checkpoint and one of `architectures` are both named {min(clashes)}. Rename its folder."
            )
        stored = [_identify(each, context, config["random_weights"]) for each in found]
        context.shared["checkpoints"] = [*stored, *swept]
    return context.shared["checkpoints"]


def only(config: Json, entry: str | Json) -> dict[str, Any]:
    """The config with that entry of `checkpoints` as its only input."""
    return ablation.without_sweep(config) | {"checkpoints": [entry]}


def _architectures(config: Json) -> Iterator[Checkpoint]:
    from steadybench.models.ablation.sweep import combinations  # the readers import NumPy

    for each in combinations(config[ablation.NAME]):
        status = "skipped" if each.problem else "error"
        found = Found(Path(ablation.NAME), (), each.source, each.problem, each.name, status)
        columns = {"checkpoint": each.name, **each.columns, "weights": "random"}
        identity = _identity(each.source, {}) if each.source else {}
        yield Checkpoint(found, each.problem, columns, identity)


def stands_in(config: Json) -> str | None:
    if config["checkpoints"] is None and not (ablation.has_sweep(config) or os.path.lexists(DEFAULT_FOLDER)):
        return f"{DEFAULT_FOLDER}/ is missing. Restore it, or set `checkpoints`; for the demos, use another folder"
    return None


def _identify(found: Found, context: PlanContext, random_allowed: bool) -> Checkpoint:
    source, hashes = found.source, context.hashes
    if is_own(source):
        return Checkpoint(found, *identified(found, context))
    columns: dict[str, Any] = {"checkpoint": found.name}
    if source is None:
        return Checkpoint(found, found.problem, columns)
    try:
        if not (source.weight_files or random_allowed or found.is_demo):
            raise missing_weights(source, "set `random_weights: true`")
        columns["weights"] = "trained" if source.weight_files else "random"
        notes = review(source)
        files = {str(path): hashes.get(regular(path)) for path in source.weight_files}
    except (BenchmarkError, OSError) as error:
        return Checkpoint(found, storable(str(error)), columns)
    if source.format == PEFT:
        columns["base_model"] = storable(str(source.config_path.parent))
        columns["weights_file"] = source.weight_files[-1].name
    if source.weight_files and not source.ready_made:
        loss, remarks = val_loss(found.folder, source.weight_files, hashes)
        columns |= {} if loss is None else {"val_loss": loss}
        notes += remarks
    if notes:
        columns["note"] = storable("; ".join(notes))
    return Checkpoint(found, None, columns, _identity(source, files), files)


def _identity(source: Source, files: dict[str, str]) -> Json:
    return {
        "format": source.format,
        "config": source.config,
        "weights": {os.path.basename(path): content for path, content in files.items()},
    }


def variants(context: PlanContext, device: Device) -> list[Variant]:
    if (slot := f"variants {device.name}") not in context.shared:
        context.shared[slot] = [
            each for checkpoint in checkpoints(context) for each in _of(checkpoint, device, context)
        ]
    return context.shared[slot]


def _of(checkpoint: Checkpoint, device: Device, context: PlanContext) -> Iterator[Variant]:
    config, source = context.config, checkpoint.found.source
    if is_own(source):
        yield from (
            Variant(checkpoint, *subject_of(checkpoint, dtype, device), device) for dtype in config["dtypes"]
        )
        return
    for name in _engine_names(source, device, context):
        engine = _engine(name, device, context)[0]
        for dtype in [STORED] if source and source.ready_made else config["dtypes"]:
            for given in engine_choices.combinations(config["engine_settings"].get(name, {})):
                yield _variant(checkpoint, engine, dtype, given, device, context)


def _reads(engine: Engine, source: Source) -> bool:
    return source.reader is not None if engine.formats is None else source.format in engine.formats


def readers(source: Source) -> list[str]:
    return [name for name, engine in installed(Engine).working.items() if _reads(engine, source)]


def _engine_names(source: Source | None, device: Device, context: PlanContext) -> list[str]:
    """Unless engines are named, a ready-made file goes to the first that reads it."""
    names = context.config["engines"]
    own = readers(source)[:1] if source and source.ready_made else []
    if own and names is engine_choices.SETTINGS["engines"].default:
        return own
    if AUTO in names and not own:
        has_kernels = device.kind == "cpu" and _engine("native", device, context)[1].get("compiler")
        own = ["native" if has_kernels else "xla"]
    return list(dict.fromkeys(own[0] if name == AUTO else name for name in names))


def _engine(name: str, device: Device, context: PlanContext) -> tuple[Engine, Json, str | None]:
    """Once for all checkpoints."""
    if (slot := f"engine {name} {device.name}") not in context.shared:
        context.shared[slot] = on_device(Engine(name, ""), device, "engine")
    return context.shared[slot]


def _why_not(engine: Engine, source: Source, dtype: str, device: Device) -> str | None:
    if not _reads(engine, source):
        readable = f"; it reads only {', '.join(engine.formats)}" if engine.formats else ""
        others = f". Use the engine {' or '.join(readers(source))}" * source.ready_made
        return f"the engine {engine.name} does not read the format {source.format}{readable}{others}"
    if device.kind not in engine.devices:
        return f"the engine {engine.name} runs only on {' or '.join(engine.devices)}"
    if dtype != STORED and dtype not in engine.dtypes:
        return f"the engine {engine.name} has no {dtype}"
    if lacks := engine.missing(source, device):
        return f"{lacks}: run `{setup_command(engine.name)}`"
    return None


def _variant(
    checkpoint: Checkpoint, engine: Engine, dtype: str, given: Json, device: Device, context: PlanContext
) -> Variant:
    _, own_identity, fault = _engine(engine.name, device, context)
    name, source, label = checkpoint.found.name, checkpoint.found.source, engine_choices.label(given)
    problem, reason, product = checkpoint.problem or fault, None, None
    own_dtype = engine.dtypes.get(dtype, dtype)
    try:
        if source and not problem:
            reason = _why_not(engine, source, dtype, device)
            if engine.conversions and not (reason or source.ready_made):
                steps = engine.conversions(source, own_dtype, device)
                product = product_of(steps, name, source, checkpoint.identity, context)
    except Exception as error:
        problem = blame(f"the engine {engine.name}", error)
    outcome = (checkpoint.found.status, problem) if problem else ("skipped", reason) if reason else None

    identity = {**checkpoint.identity, **own_identity, "engine": engine.name, "dtype": own_dtype}
    if engine.settings:
        identity["settings"] = {key: each.default for key, each in engine.settings.items()} | dict(given)
    converted = Path(product.folder) if product else None
    identity |= {"converted": converted.name} if converted else {}
    common = Subject(
        *("load", f"{name} ({', '.join(filter(None, [engine.name, dtype, label]))})", engine.builder, ()),
        identity=identity,
        source=replace(source, converted=converted).to_json() if source else {},
        forked=engine.forks,
        libraries=engine.libraries,
        code=(source.reader,) if source and source.reader else (),
        files=checkpoint.files,
        configs=(str(source.config_path),) if source and checkpoint.found.parts else (),
        products=(product,) if product else (),
    )
    load = replace(common, points=(Point("load"),), timed=False)
    if own_dtype in PLAIN_DTYPES and not (product or given):  # one check, in float32, serves both
        load = replace(load, name=f"{name} ({engine.name})", identity=identity | {"dtype": "float32"})
    columns = {**checkpoint.columns, "engine": engine.name, "dtype": dtype, "settings": label}
    needs = None if outcome else estimated(load, LOAD_HOST)
    return Variant(checkpoint, replace(common, columns=columns, needs=needs), outcome, device)
