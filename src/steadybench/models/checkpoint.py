"""`load_checkpoint`: a checkpoint as a model that gives logits."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection
from pathlib import Path

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.measure.suite import resolve
from steadybench.models import costs, hub
from steadybench.models.decoder.formats import AUTO, CACHE_TYPES
from steadybench.models.decoder.loaded import LoadedModel, loading_bytes
from steadybench.models.decoder.ops import Ops
from steadybench.models.readers.formats import read_model
from steadybench.models.search import demo_folder, stray
from steadybench.models.source import inspect_file, inspect_folder, missing_weights, review
from steadybench.models.weight_files import why_unread
from steadybench.plugin.kinds import Engine, Source
from steadybench.plugin.registry import installed


class Checkpoint(LoadedModel):
    """`logits(tokens, cached=False)` runs it; `description` and `notes` are as in the tables."""

    def __init__(self, source: Source, ops: Ops, device: Device) -> None:
        remarks = review(source)
        stored = read_model(source)
        try:
            require_memory(loading_bytes(stored, ops, device.kind == "cpu"), device, "the model")
        except SkipCase as reason:
            raise BenchmarkError(
                f"{source.config_path.parent}: {reason}. Free some memory, or use a smaller dtype."
            ) from None
        super().__init__(stored, ops, device.jax())
        self.weight_files = source.weight_files
        self.description = costs.describe(self.architecture)
        self.notes = (*(stored.notes if source.weight_files else ["the weights are random"]), *remarks)


def open_source(path: str | os.PathLike[str], random_weights: bool = False) -> Source:
    name = os.fspath(path)
    folder = hub.fetch(name) if hub.is_hub_name(name) else Path(name).expanduser()
    if folder.is_file() and (source := inspect_file(folder)):
        return source
    if not folder.is_dir():
        if found := stray(folder):
            raise BenchmarkError(found.problem)
        raise BenchmarkError(f"{folder}: no such folder. Give the folder of one checkpoint, or hf:ORG/NAME.")
    source = inspect_folder(folder)
    if source is None:
        fix = (
            why_unread(os.listdir(folder)) or "Give a folder with a model's config.yaml or config.json in it."
        )
        raise BenchmarkError(f"{folder}: not a checkpoint. {fix}")
    if not (source.weight_files or random_weights or folder.resolve().parent == demo_folder()):
        raise missing_weights(source, "pass random_weights=True")
    return source


def _require_choice(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise BenchmarkError(f"{name} is {given!r}. Choose {' or '.join(choices)}.")


def load_checkpoint(
    path: str | os.PathLike[str],
    *,
    engine: str = "xla",
    dtype: str = "float32",
    device: str = "cpu",
    random_weights: bool = False,
    cache_type: str = AUTO,
) -> Checkpoint:
    """Load a DantinoX run folder, a Hugging Face model or adapter, or `hf:ORG/NAME`.

    `random_weights` allows a folder with a config alone. Whatever makes the logits differ from the
    trained model's, such as lost adapters, is issued as a warning.
    """
    engines = {name: found for name, found in installed(Engine).working.items() if found.ops}
    _require_choice("engine", engine, engines)
    chosen = engines[engine]
    _require_choice("dtype", dtype, chosen.dtypes)
    _require_choice(
        "cache_type", cache_type, [AUTO, *CACHE_TYPES] if "cache_type" in chosen.settings else [AUTO]
    )
    source, target = open_source(path, random_weights), Device.named(device)
    settings = {} if cache_type == AUTO else {"cache_type": cache_type}
    checkpoint = Checkpoint(source, resolve(str(chosen.ops))(dtype, target, **settings), target)
    for note in checkpoint.notes:
        warnings.warn(f"{os.fspath(path)}: {note}", stacklevel=2)
    return checkpoint
