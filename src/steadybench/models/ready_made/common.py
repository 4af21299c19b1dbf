"""What the ready-made formats share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models.configs import read_json_config
from steadybench.models.readers.header import damaged
from steadybench.models.weight_files import some
from steadybench.plugin.kinds import Source

CONFIG, TOKENS_INPUT = "config.json", "input_ids"


def model_config(folder: Path) -> dict[str, Any]:
    """Its Hugging Face config. Empty if it has none that can be read, since the files run without one."""
    try:
        config = read_json_config(folder / CONFIG)
    except BenchmarkError:
        return {}
    return config if "model_type" in config else {}


def source_of(name: str, files: Sequence[Path]) -> Source:
    """With the Hugging Face config beside the files, or beside a subfolder that is named after the format."""
    folder = files[0].parent
    for place in (folder, folder.parent) if folder.name.lower() == name else (folder,):
        if config := model_config(place):
            return Source(name, place / CONFIG, config, tuple(files), ready_made=True)
    return Source(name, files[0], {}, tuple(files), ready_made=True)


def require_tokens(path: Path, inputs: Sequence[str]) -> None:
    if TOKENS_INPUT not in inputs:
        raise Unsupported(
            f"{path}: it is no language model that can be timed, since it takes {some(inputs) or 'nothing':.200} "
            f"and not `{TOKENS_INPUT}`."
        )


def require_weights(model: Path, path: Path, least_bytes: int, kind: str) -> Path:
    """`path` is a file without a header, from which `model` takes its weights."""
    if not os.path.isfile(path):
        raise BenchmarkError(
            f"{path}: this file is missing, and {model.name} has its weights in it. Restore it."
        )
    if (size := os.path.getsize(path)) < least_bytes:
        cause = f"it is truncated or a Git LFS pointer: {model.name} needs {least_bytes:,} bytes, and it has {size:,}"
        raise damaged(path, kind, cause)
    return path
