"""Which format a checkpoint folder is in, its parsed config, and the files that hold its weights.

Planning calls this for every checkpoint, so it reads no weights and imports nothing heavy.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.text import read_json, read_yaml
from steadybench.plugin.kinds import Format, Source
from steadybench.plugin.registry import blame, installed

MAX_CONFIG_BYTES = 5_000_000  # a config.json with thousands of class labels is under 1 MB
# In DantinoX's own order of preference.
RUN_WEIGHTS = (
    "checkpoint_best.msgpack",
    "checkpoint_latest.msgpack",
    "best_model_weights.msgpack",
    "model_weights.msgpack",
)
SINGLE_FILE, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
# A config with none of these, and no weights beside it, is about something other than a model.
_MODEL_KEYS = frozenset({"dim", "n_heads", "num_blocks", "max_context", "model_dim", "model_type"})


def inspect_folder(folder: Path) -> Source | None:
    """None if the folder is not a checkpoint. A checkpoint that cannot be read is a BenchmarkError."""
    try:
        files = {name.lower(): folder / name for name in sorted(os.listdir(folder))}
    except OSError as error:
        raise BenchmarkError(
            f"{folder}: cannot be read ({error.strerror}). Check its permissions."
        ) from error
    found, fault = [], None
    for name, kind in sorted(installed(Format).working.items()):
        try:
            if source := kind.inspect(folder, files):
                found.append(replace(source, format=name, reader=kind.reader))
        except (Exception, SystemExit) as error:
            if kind in (DANTINOX, HUGGINGFACE):
                raise
            fault = (
                error
                if isinstance(error, BenchmarkError)
                else BenchmarkError(blame(f"the format {name}", error))
            )
    if fault and not found:  # a plug-in's fault must not cost a folder that another format reads
        raise fault
    return next((source for source in found if source.weight_files), found[0] if found else None)


def missing_weights(source: Source, how_to_ask: str) -> BenchmarkError:
    expected = installed(Format).working[source.format].weights
    return BenchmarkError(
        f"{source.config_path.parent}: it has a config but no weights (looked for {expected}). "
        f"To time it with random weights, {how_to_ask}."
    )


def _dantinox(folder: Path, files: Mapping[str, Path]) -> Source | None:
    weights = tuple(files[name] for name in RUN_WEIGHTS if name in files)[:1]
    config_path = files.get("config.yaml") or files.get("config.yml")
    if config_path is None and weights:
        raise BenchmarkError(
            f"{folder}: it has {weights[0].name} but no config.yaml. Restore the run's config."
        )
    if config_path is None:
        return None
    config = _flattened(read_yaml(config_path))
    if not config and weights:
        raise BenchmarkError(f"{config_path}: holds no settings. Restore the run's config.")
    if not weights and _MODEL_KEYS.isdisjoint(config):
        return None
    return Source("dantinox", config_path, config, weights)


def _flattened(config: dict[Any, Any]) -> dict[str, Any]:
    """As DantinoX reads it: if there are sections, they are merged and all outside them is dropped."""
    sections = [value for value in config.values() if isinstance(value, dict)] or [config]
    return {
        str(key).strip().lower(): value if isinstance(value, str | int | float | None) else repr(value)
        for section in sections
        for key, value in section.items()
    }


def _huggingface(folder: Path, files: Mapping[str, Path]) -> Source | None:
    has_weights = SINGLE_FILE in files or SHARD_INDEX in files
    if "config.json" not in files:
        if has_weights:
            raise BenchmarkError(
                f"{folder}: it has safetensors but no config.json. Restore the model's config."
            )
        return None
    config = read_json(files["config.json"], MAX_CONFIG_BYTES)
    if not (isinstance(config, dict) and "model_type" in config):
        if has_weights:
            raise BenchmarkError(
                f"{files['config.json']}: it has no `model_type`. Restore the model's config."
            )
        return None
    if not has_weights and any(name in files for name in _PICKLES):
        raise BenchmarkError(
            f"{folder}: its weights are a pickle (pytorch_model.bin), which can run code and is never "
            "opened. Save the model as safetensors."
        )
    weights: tuple[Path, ...] = ()
    if has_weights:
        weights = (files[SINGLE_FILE],) if SINGLE_FILE in files else shards(files[SHARD_INDEX])
    return Source("huggingface", files["config.json"], config, weights)


def shard_names(index_path: Path) -> list[str]:
    index = read_json(index_path)
    names = index.get("weight_map") if isinstance(index, dict) else None
    if not (isinstance(names, dict) and names and all(isinstance(name, str) for name in names.values())):
        raise BenchmarkError(f"{index_path}: it has no `weight_map` of file names. Download it again.")
    for name in set(names.values()):
        if Path(name).name != name or not name.endswith(".safetensors") or "\0" in name:
            raise BenchmarkError(
                f"{index_path}: the shard {name!r} is not a .safetensors file in this folder. Download it again."
            )
    return sorted(set(names.values()))


def shards(index_path: Path) -> tuple[Path, ...]:
    paths = tuple(index_path.parent / name for name in shard_names(index_path))
    for path in paths:
        if not os.path.isfile(path):
            raise BenchmarkError(f"{path}: this shard is missing. Download the model again.")
    return paths


DANTINOX = Format("dantinox", _dantinox, ", ".join(RUN_WEIGHTS), "steadybench.models.readers.dantinox")
HUGGINGFACE = Format("huggingface", _huggingface, SINGLE_FILE, "steadybench.models.readers.huggingface")
