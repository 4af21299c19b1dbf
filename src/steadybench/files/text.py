"""Text, YAML and JSON as people save them, within stated limits."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from steadybench.errors import BenchmarkError

# Real configs are a few kB and three levels deep. The limits bound the time that a refusal takes.
MAX_YAML_BYTES = 1_000_000
MAX_JSON_BYTES = 50_000_000
MAX_DEPTH = 32
MAX_YAML_VALUES = 200_000  # counted with aliases expanded


def read_text(path: Path, max_bytes: int = MAX_JSON_BYTES) -> str:
    """Decode UTF-8, UTF-16 with a BOM, or Windows-1252, with any line ending."""
    try:
        with open(path, "rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise BenchmarkError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if len(raw) > max_bytes:
        raise BenchmarkError(f"{path}: larger than the limit of {max_bytes:,} bytes. Is it the right file?")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if wide else ("utf-8-sig", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise BenchmarkError(f"{path}: not a text file. Save it as UTF-8.")


def read_json(path: Path, max_bytes: int = MAX_JSON_BYTES) -> Any:
    try:
        return json.loads(read_text(path, max_bytes))
    except (ValueError, RecursionError) as error:
        raise BenchmarkError(f"{path}: not valid JSON ({error}). Repair or restore the file.") from error


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    """Safe YAML that reads `1e-4` as a number and refuses a key given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
# `yaml.dump` writes tuples this way; reading one as a list runs no code.
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)


def _check_yaml_size(text: str) -> None:
    """Walk the event stream, which allocates nothing, before any value is built."""
    sizes: dict[str | None, int] = {}
    open_at: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_at.append((event.anchor, count))
            sizes[event.anchor] = MAX_YAML_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_at.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_at) > MAX_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_YAML_VALUES:
            raise ValueError(f"it expands past the limit of {MAX_YAML_VALUES:,} values")


def read_yaml(path: Path) -> dict[Any, Any]:
    """The file's top-level mapping; empty for an empty file."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        _check_yaml_size(text)
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Correct that line; indent with spaces"
        if "\N{NO-BREAK SPACE}" in text:
            fix = "The file has no-break spaces, as text pasted from a web page does: retype them"
        raise BenchmarkError(f"{path}{line}: not valid YAML ({error.problem}). {fix}.") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets plain errors out for a malformed tagged value, such as `!!bool x`.
        raise BenchmarkError(f"{path}: not usable YAML ({error}). Is it the right file?") from error
    if content is not None and not isinstance(content, dict):
        raise BenchmarkError(f"{path}: holds no settings. Write one `key: value` on each line.")
    return content or {}


def leaves(values: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys that lead to each value in nested mappings, apart from nulls."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*path, name))
        elif value is not None:
            yield (*path, name), value
