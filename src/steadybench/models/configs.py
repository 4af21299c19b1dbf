"""A checkpoint's config as small, plain JSON.

It is copied into keys, jobs and records, where one odd value would stop every other checkpoint too.
"""

from __future__ import annotations

import json
import os
import reprlib
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.text import MAX_DEPTH, MAX_JSON_BYTES, read_json, read_yaml

MAX_CONFIG_BYTES = 5_000_000  # a config.json with thousands of class labels is under 1 MB
MAX_CONFIG_VALUES = 100_000
MAX_RUN_SETTINGS = 2000  # DantinoX has about 120
MAX_SETTING_CHARS = 1000


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxdict, self.maxstring = 2, 20, 20, 100

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() < 64 else hex(x)[: self.maxstring]

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x[: self.maxstring])


def regular(path: Path) -> Path:
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        raise BenchmarkError(f"{path}: not a file, or a link that leads nowhere. Restore it.")
    return path


def read_object(path: Path, max_bytes: int = MAX_JSON_BYTES) -> dict[str, Any]:
    """Empty if the file holds some other JSON value."""
    content = read_json(regular(path), max_bytes)
    return content if isinstance(content, dict) else {}


def read_json_config(path: Path) -> dict[str, Any]:
    config = read_object(path, MAX_CONFIG_BYTES)
    level: list[Any] = [config]
    count = 0
    for _ in range(MAX_DEPTH):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [value for each in holders for value in (each.values() if isinstance(each, dict) else each)]
        count += len(level)
    if level or count > MAX_CONFIG_VALUES:
        raise BenchmarkError(
            f"{path}: it is over the limit of {MAX_DEPTH} levels or {MAX_CONFIG_VALUES:,} values. "
            "Remove what does not describe the model."
        )
    # JSON can spell half of a character, which no file could then hold.
    return json.loads(json.dumps(config, ensure_ascii=False).encode(errors="replace"))


def read_run_config(path: Path) -> dict[str, Any]:
    """As DantinoX reads it: if there are sections, they are merged and all outside them is dropped."""
    content = read_yaml(regular(path))
    sections = [value for value in content.values() if isinstance(value, dict)] or [content]
    if sum(map(len, sections)) > MAX_RUN_SETTINGS:
        raise BenchmarkError(f"{path}: it has over {MAX_RUN_SETTINGS:,} settings. Is it the right file?")
    return {setting_name(key): _plain(value) for section in sections for key, value in section.items()}


def setting_name(key: object) -> str:
    return str(_plain(key)).strip().lower()


def _plain(value: object) -> Any:
    """No setting that decides a model is long, or a list."""
    if isinstance(value, float | None) or (isinstance(value, int) and value.bit_length() < 64):
        return value
    text = value if isinstance(value, str) else _Brief().repr(value)
    return text[:MAX_SETTING_CHARS].encode(errors="replace").decode()
