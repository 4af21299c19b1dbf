"""The format `onnx`: a graph, with the files that hold its weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.models.configs import read_json_config
from steadybench.models.readers.onnx_header import read_onnx_header
from steadybench.models.ready_made.common import model_config, require_tokens, require_weights, source_of
from steadybench.plugin.kinds import Format, Source

SUFFIX, GENAI_CONFIG = ".onnx", "genai_config.json"


def _inside(path: Path, name: object) -> str:
    """The name of a file that `path` refers to, which must not lead out of its folder."""
    plain = os.path.normpath(name) if isinstance(name, str) and name.isprintable() else "."
    if os.path.isabs(plain) or plain.split(os.sep)[0] in (".", ".."):
        raise BenchmarkError(f"{path}: {name!r:.200} is not a file in its folder. Export the model again.")
    return plain


def external_files(path: Path) -> dict[str, int]:
    """By name from the graph's folder, each with the least size that it must have."""
    return {_inside(path, name): size for name, size in sorted(read_onnx_header(path).external.items())}


def _source(path: Path) -> Source:
    sizes = external_files(path)
    require_tokens(path, read_onnx_header(path).inputs)
    data = [require_weights(path, path.parent / name, size, "ONNX") for name, size in sizes.items()]
    # The engine takes the cache's shape from genai's config, so that is in the key too.
    beside = filter(os.path.isfile, [path.with_name(GENAI_CONFIG)])
    return source_of(FORMAT.name, list(dict.fromkeys([path, *data, *beside])))


def _decoder(config_path: Path) -> Path | None:
    value: object = read_json_config(config_path)
    for key in ("model", "decoder", "filename"):
        value = value.get(key) if isinstance(value, dict) else None
    return config_path.parent / _inside(config_path, value) if value else None


def _inspect(folder: Path, files: Mapping[str, Path]) -> Source | None:
    """A folder with several graphs is no checkpoint itself, since each of them is one."""
    graphs = [path for name, path in files.items() if name.endswith(SUFFIX) and not name.startswith(".")]
    if GENAI_CONFIG in files and not graphs and (decoder := _decoder(files[GENAI_CONFIG])):
        if not os.path.isfile(decoder):
            raise BenchmarkError(f"{decoder}: this file is missing, and {GENAI_CONFIG} names it. Restore it.")
        graphs = [decoder]
    if len(graphs) == 1 and (GENAI_CONFIG in files or model_config(folder)):
        return _source(graphs[0])
    return None


FORMAT = Format("onnx", _inspect, f"*{SUFFIX}", inspect_file=_source, suffixes=(SUFFIX,))
