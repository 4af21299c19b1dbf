"""A PEFT adapter's settings, and the folder of the model that it was trained on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models import hub

BASE_KEY = "base_model_name_or_path"
_MERGE = "Merge it into its base with the library that trained it, and save that model."
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")  # the others also change the base
_NOT_MERGED = ("alora_invocation_tokens", "layer_replication", "target_parameters", "trainable_token_indices")
# Any other `use_...` or `..._config` that is set stands for a variant with its own arithmetic.
_HARMLESS = ("use_dora", "use_rslora", "eva_config", "loftq_config", "corda_config", "runtime_config")


def mergeable_settings(path: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the base's name: its content identifies it."""
    if "peft_type" not in config:
        raise Unsupported(f"{path}: it has no `peft_type`, and only PEFT's adapters are read. {_MERGE}")
    allowed = {"peft_type": ("LORA",), "task_type": (None, "CAUSAL_LM"), "init_lora_weights": _PLAIN_STARTS}
    refused = [key for key, values in allowed.items() if config.get(key) not in values]
    for key, value in config.items():
        is_variant = key in _NOT_MERGED or key.startswith("use_") or key.endswith("_config")
        refused += [key] if value and is_variant and key not in _HARMLESS else []
    if refused:
        setting = f"`{refused[0]}: {config[refused[0]]!s:.60}`"
        if refused[0] == "task_type":
            raise Unsupported(f"{path}: {setting} is not a causal language model, so no engine times it.")
        raise Unsupported(f"{path}: {setting} is not supported: only LoRA and DoRA are merged. {_MERGE}")
    return {key: value for key, value in config.items() if key not in (BASE_KEY, "revision")}


def local_base(path: Path, config: Mapping[str, Any]) -> Path | None:
    """A relative path is from where training ran: here, or else some folder around the adapter."""
    name = config.get(BASE_KEY)
    if not (isinstance(name, str) and name.strip()):
        return None
    for start in (Path.cwd(), *path.absolute().parents):
        folder = start / os.path.expanduser(name)
        if os.path.lexists(folder / "config.json"):
            return Path(os.path.realpath(folder))
    return None


def base_folder(path: Path, config: Mapping[str, Any]) -> Path:
    if folder := local_base(path, config):
        return folder
    name, fix = config.get(BASE_KEY), f"Set `{BASE_KEY}` to the base model's folder or its name on the Hub."
    if not name:
        raise BenchmarkError(f"{path}: it names no base model. {fix}")
    entry = hub.PREFIX + "@".join(str(part) for part in (name, config.get("revision")) if part)
    if str(name).startswith(".") or not hub.is_well_formed(entry):
        raise BenchmarkError(
            f"{path}: its base model {name!s:.200} is not a folder with a config.json. {fix}"
        )
    try:
        return hub.fetch(entry)
    except BenchmarkError as error:
        raise BenchmarkError(f"{path}: its base model is no folder here, and {error}") from error
