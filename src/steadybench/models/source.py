"""Which format a checkpoint folder is in, its parsed config, and the files that hold its weights.

Planning calls this for every checkpoint, so it reads no weights and imports nothing heavy.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.files.text import read_yaml
from steadybench.models import adapters, run_keys
from steadybench.models.configs import read_json_config, read_run_config, setting_name
from steadybench.models.readers.hf_support import ADAPTER_KEY, QUANTISATION_FILES, SIDE_FILE_KEY, quantisation
from steadybench.models.weight_files import (
    ADAPTER_CONFIG,
    ADAPTER_FILE,
    RUN_WEIGHTS,
    SHARD_INDEX,
    SINGLE_FILE,
    entries,
    has_own_weights,
    safetensors_of,
    why_unread,
)
from steadybench.plugin.kinds import Format, Source
from steadybench.plugin.registry import blame, installed

# The format of an adapter with its base. An engine that reads `huggingface` would time the base alone.
PEFT = "peft"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")
# A config with none of these, and no weights beside it, is about something other than a model.
_MODEL_KEYS = frozenset({"dim", "n_heads", "num_blocks", "max_context", "model_dim", "model_type"})
_MODEL_KEYS |= {"vocab_size", "kv_heads", "hidden_size", "d_model", "n_embd", "num_layers", "n_layers"}


def inspect_folder(folder: Path) -> Source | None:
    """None if the folder is not a checkpoint. A checkpoint that cannot be read is a BenchmarkError."""
    try:
        source = inspect_original(folder)
    except BenchmarkError:
        # A copy must not stand in for a model whose own weights are damaged.
        if has_own_weights(entries(folder)) or not (export := inspect_export(folder)):
            raise
        return export
    return source if source and source.weight_files else inspect_export(folder) or source


def inspect_original(folder: Path) -> Source | None:
    """By the formats whose checkpoint has its folder to itself."""
    files = entries(folder)
    found, faults = _ask(folder, _formats(of_files=False), lambda kind: kind.inspect(folder, files))
    # One format's fault must not cost a folder that another reads: a trainer's own config.yaml is common.
    if trained := [source for source in found if source.weight_files]:
        return trained[0]
    if DANTINOX.name in faults and not files.keys().isdisjoint(RUN_WEIGHTS):
        raise faults[DANTINOX.name]
    if faults and (HUGGINGFACE.name in faults or not found):
        raise faults.get(HUGGINGFACE.name) or next(iter(faults.values()))
    return min(found, key=lambda source: source.format != HUGGINGFACE.name, default=None)


def inspect_export(folder: Path) -> Source | None:
    """By the formats whose checkpoints can also be single files."""
    files = entries(folder)
    return _first(*_ask(folder, _formats(of_files=True), lambda kind: kind.inspect(folder, files)))


def inspect_file(path: Path) -> Source | None:
    """The checkpoint that this file is, or is a part of."""
    formats = [kind for kind in _formats(of_files=True) if path.name.lower().endswith(tuple(kind.suffixes))]
    return _first(*_ask(path, formats, lambda kind: kind.inspect_file and kind.inspect_file(path)))


def file_suffixes() -> tuple[str, ...]:
    """Of the files that may be checkpoints."""
    return tuple(suffix for kind in _formats(of_files=True) for suffix in kind.suffixes)


def _formats(of_files: bool) -> list[Format]:
    working = installed(Format).working
    return [working[name] for name in sorted(working) if bool(working[name].inspect_file) == of_files]


def _ask(
    path: Path, formats: list[Format], inspect: Callable[[Format], Source | None]
) -> tuple[list[Source], dict[str, BenchmarkError]]:
    found, faults = [], {}
    for kind in formats:
        try:
            if source := inspect(kind):
                is_adapter = kind is HUGGINGFACE and source.format == PEFT
                found.append(replace(source, format=PEFT if is_adapter else kind.name, reader=kind.reader))
        except BenchmarkError as error:
            faults[kind.name] = error
        except (Exception, SystemExit) as error:
            faults[kind.name] = BenchmarkError(blame(f"{path}: the format {kind.name}", error))
    return found, faults


def _first(found: list[Source], faults: dict[str, BenchmarkError]) -> Source | None:
    if faults and not found:
        raise next(iter(faults.values()))
    return next(iter(found), None)


def missing_weights(source: Source, how_to_ask: str) -> BenchmarkError:
    folder = source.config_path.parent
    cause = f"it has a config but no weights (looked for {installed(Format).working[source.format].weights})."
    if unread := why_unread(os.listdir(folder)):
        cause = f"its weights cannot be used. {unread}"
    return BenchmarkError(f"{folder}: {cause} To time it with random weights, {how_to_ask}.")


def review(source: Source) -> list[str]:
    """Notes on what the folder holds that the model leaves out. Refuses a config with a mistaken key."""
    files, notes = entries(source.config_path.parent), []
    if source.format in (HUGGINGFACE.name, QUANTISED.name) and ADAPTER_CONFIG in files:
        notes.append(
            "the adapter beside these weights is not applied: put it in a folder of its own to time it"
        )
    if source.weight_files:
        return notes
    if unread := why_unread(path.name for path in files.values()):
        notes.append(f"random weights stand in for {unread.removesuffix('.')}")
    return notes + (
        run_keys.review(source.config_path, source.config) if source.format == DANTINOX.name else []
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
    config = read_run_config(config_path)
    if not config and weights:
        raise BenchmarkError(f"{config_path}: holds no settings. Restore the run's config.")
    if not weights and _MODEL_KEYS.isdisjoint(config):
        outside = (key for key, value in read_yaml(config_path).items() if not isinstance(value, dict))
        if _MODEL_KEYS.isdisjoint(map(setting_name, outside)):
            return None
    return Source("dantinox", config_path, config, weights)


def _huggingface(folder: Path, files: Mapping[str, Path]) -> Source | None:
    source = _model_or_adapter(folder, files)
    return None if source and _is_quantised(source) else source


def _quantised(folder: Path, files: Mapping[str, Path]) -> Source | None:
    try:
        source = _model_or_adapter(folder, files) if "config.json" in files else None
    except BenchmarkError:
        return None  # `huggingface` reports it
    return replace(source, ready_made=True) if source and _is_quantised(source) else None


def _is_quantised(source: Source) -> bool:
    return bool(source.weight_files and quantisation(source.config))


def _model_or_adapter(folder: Path, files: Mapping[str, Path]) -> Source | None:
    if ADAPTER_CONFIG in files:
        if not ("config.json" in files and safetensors_of(folder, files)):
            return _adapter(folder, files)
        # A whole model beside an adapter may have it merged already, unless the adapter calls it its base.
        path = files[ADAPTER_CONFIG]
        if adapters.local_base(path, read_json_config(path)) == folder.resolve():
            return _adapter(folder, files)
    elif ADAPTER_FILE in files and SINGLE_FILE not in files and SHARD_INDEX not in files:
        raise BenchmarkError(f"{folder}: it has {ADAPTER_FILE} but no {ADAPTER_CONFIG}. Restore that file.")
    return _whole_model(folder, files)


def _whole_model(folder: Path, files: Mapping[str, Path]) -> Source | None:
    has_weights = SINGLE_FILE in files or SHARD_INDEX in files
    if "config.json" not in files:
        if has_weights:
            raise BenchmarkError(
                f"{folder}: it has safetensors but no config.json. Restore the model's config."
            )
        return None
    config = read_json_config(files["config.json"])
    if "model_type" not in config:
        if has_weights:
            raise BenchmarkError(
                f"{files['config.json']}: it has no `model_type`. Restore the model's config."
            )
        return None
    weights = safetensors_of(folder, files)
    if not weights and any(name in files for name in _PICKLES):
        raise BenchmarkError(
            f"{folder}: its weights are a pickle (pytorch_model.bin), which can run code and is never "
            "opened. Save the model as safetensors."
        )
    config.pop(ADAPTER_KEY, None)
    if side_files := [files[name].name for name in QUANTISATION_FILES if name in files]:
        config[SIDE_FILE_KEY] = side_files[0]
    return Source("huggingface", files["config.json"], config, weights)


def _adapter(folder: Path, files: Mapping[str, Path]) -> Source:
    """The base's config and weights, with the adapter's settings in the first and its file after the second."""
    path = files[ADAPTER_CONFIG]
    config = read_json_config(path)
    settings = adapters.mergeable_settings(path, config)
    if ADAPTER_FILE not in files:
        cause = why_unread(each.name for each in files.values()) or "Restore it."
        raise BenchmarkError(f"{folder}: the adapter has no {ADAPTER_FILE}. {cause}")
    base_folder = adapters.base_folder(path, config)
    base = _whole_model(base_folder, entries(base_folder))
    if not (base and base.weight_files):
        raise BenchmarkError(
            f"{path}: its base model {base_folder} has no safetensors or no `model_type`. "
            f"Set `{adapters.BASE_KEY}` to a whole model."
        )
    if sign := quantisation(base.config):
        raise Unsupported(
            f"{path}: its base model {base_folder} is quantised ({sign}), so the adapter cannot be merged into "
            f"it. Set `{adapters.BASE_KEY}` to the model that it was made from."
        )
    weights = (*base.weight_files, files[ADAPTER_FILE])
    return Source(PEFT, base.config_path, base.config | {ADAPTER_KEY: settings}, weights)


DANTINOX = Format("dantinox", _dantinox, ", ".join(RUN_WEIGHTS), "steadybench.models.readers.dantinox")
HUGGINGFACE = Format("huggingface", _huggingface, SINGLE_FILE, "steadybench.models.readers.huggingface")
QUANTISED = Format("quantised", _quantised, SINGLE_FILE)
