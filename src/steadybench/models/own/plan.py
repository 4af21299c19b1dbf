"""What identifies an own model, and its subjects: one for each dtype, whatever `engines` says."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from steadybench.errors import BenchmarkError
from steadybench.files.patterns import place_of
from steadybench.measure.devices import Device
from steadybench.measure.suite import Json, Point, Subject
from steadybench.models.losses import val_loss
from steadybench.models.needs import LOAD_HOST, estimated
from steadybench.models.own import OWN
from steadybench.models.own.inputs import code_of, files_under
from steadybench.models.search import Found, storable
from steadybench.plugin.kinds import PlanContext

if TYPE_CHECKING:
    from steadybench.models.variants import Checkpoint

BUILDER = "steadybench.models.own.model:build"
# By the module that the code imports: the distributions that its records name, and that a warm parent loads.
_LIBRARIES = {"torch": ("torch",), "jax": ("jax", "jaxlib"), "flax": ("jax", "jaxlib", "flax")}
# A trainer, or the adapter itself, may add to these while the model is timed. That must not fail the run.
_LOG = re.compile(r".*\.(log|txt|csv|jsonl|out|err)|events\.out\.tfevents\..*", re.IGNORECASE)


def identified(found: Found, context: PlanContext) -> tuple[str | None, Json, Json, dict[str, str]]:
    """The fields of its `Checkpoint`, from the problem on."""
    assert found.source is not None
    adapter, path = found.source.config_path, found.folder
    columns: dict[str, Any] = {"checkpoint": found.name, "adapter": storable(adapter.name)}
    try:
        modules, imported = code_of(adapter)
        code = {file: context.hashes.get(file) for file in modules}
        held = {file: context.hashes.get(file) for file in files_under(path, context.results)}
    except (BenchmarkError, OSError) as error:
        return storable(str(error)), columns, {}, {}
    loss, notes = val_loss(path, list(held), context.hashes) if path.is_dir() else (None, [])
    columns |= {} if loss is None else {"val_loss": loss}
    columns |= {"note": storable("; ".join(notes))} if notes else {}
    identity = {
        "format": OWN,
        # The places count, since the adapter may choose a model by its folder's name or import its neighbours.
        "config": {"adapter": place_of(adapter), "path": place_of(path)},
        "modules": {os.path.relpath(file, adapter.parent): content for file, content in code.items()},
        "files": {os.path.relpath(file, path if path.is_dir() else path.parent): held[file] for file in held},
        "libraries": sorted({name for module in imported for name in _LIBRARIES.get(module, ())}),
    }
    fixed = code | {file: content for file, content in held.items() if not _LOG.fullmatch(file.name)}
    return None, columns, identity, {str(file): content for file, content in fixed.items()}


def subject_of(checkpoint: Checkpoint, dtype: str, device: Device) -> tuple[Subject, tuple[str, str] | None]:
    """The fields of a `Variant` of that `Checkpoint`, from the base on."""
    source, outcome = checkpoint.found.source, ("error", checkpoint.problem) if checkpoint.problem else None
    assert source is not None
    common = Subject(
        *("load", f"{checkpoint.found.name} ({OWN}, {dtype})", BUILDER, ()),
        identity={**checkpoint.identity, "engine": OWN, "dtype": dtype},
        source=source.to_json(),
        libraries=tuple(checkpoint.identity.get("libraries", ())),
        files=checkpoint.files,
        home=str(source.config_path.parent),
    )
    # A load runs on the CPU, which code for an accelerator need not support. There, each worker checks for itself.
    load = estimated(replace(common, points=(Point("load"),), timed=False), LOAD_HOST)
    columns = {**checkpoint.columns, "engine": OWN, "dtype": dtype, "settings": ""}
    return replace(common, columns=columns, needs=None if outcome or device.kind != "cpu" else load), outcome
