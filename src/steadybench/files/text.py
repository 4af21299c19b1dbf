"""Text, YAML and JSON as people save them, within stated limits."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from steadybench.errors import BenchmarkError
from steadybench.files.numbers import typed
from steadybench.files.terminal import clipped, shown

# Real configs are a few kB and three levels deep. The limits bound the time that a refusal takes.
MAX_YAML_BYTES = 1_000_000
MAX_JSON_BYTES = 50_000_000
MAX_DEPTH = 32
# These two count aliases as expanded.
MAX_YAML_VALUES = 200_000
MAX_YAML_CHARACTERS = 2_000_000
_TAG = "tag:yaml.org,2002:"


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
    """Safe YAML that refuses a key given twice. `1e-4` is a number, `024` is 24, and `1:30` or a date is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _Mistake(key, f"the key {shown(key.value)} is given twice. Keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:
            return node.value
        if node.tag == f"{_TAG}float":
            return self.construct_yaml_float(node)
        digits = node.value.replace("_", "")
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)


class _Mistake(Exception):
    """YAML that does not say what was meant."""

    def __init__(self, node: yaml.Node, message: str) -> None:
        super().__init__(message)
        self.line = node.start_mark.line + 1


_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor(f"{_TAG}int", _Loader.number)
_Loader.add_constructor(f"{_TAG}float", _Loader.number)
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
# `yaml.dump` writes tuples this way; reading one as a list runs no code.
_Loader.add_constructor(f"{_TAG}python/tuple", _Loader.construct_yaml_seq)


class _SettingsLoader(_Loader):
    """Keys are text, and numbers and lists keep their spelling: see `numbers`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for (_, before), (key, value) in pairwise(node.value):
            if node.flow_style and value.value == "" and key.tag in (f"{_TAG}int", f"{_TAG}float"):
                raise _Mistake(
                    key,
                    f"inside {{ }}, a comma ends a value, so {shown(before.value)} is cut off from "
                    f"{shown(key.value)}. Write a number without commas, and put a list in [ ]",
                )
        node.value = [
            (yaml.ScalarNode(f"{_TAG}str", key.value, key.start_mark), value)
            if isinstance(key, yaml.ScalarNode) and key.value != "<<"
            else (key, value)
            for key, value in node.value
        ]
        return super().construct_mapping(node, deep)

    def number(self, node: yaml.ScalarNode) -> Any:
        try:
            value = super().number(node)
        except ValueError:  # as for `0x_`
            return node.value
        return value if isinstance(value, str) else typed(value, node.value)

    def sequence(self, node: yaml.SequenceNode) -> Any:
        items, words, comma = self.construct_sequence(node, deep=True), [], None
        for child, item in zip(node.value, items, strict=True):
            touches = (child.start_mark.line, child.start_mark.column - 1) == comma
            words += ["," if touches else ", ", str(item).replace(",", ", ")]
            comma = None if getattr(child, "style", True) else (child.end_mark.line, child.end_mark.column)
        return typed(items, "".join(words[1:]))


_SettingsLoader.add_implicit_resolver(f"{_TAG}int", re.compile(r"^0[0-9]+$|^0o[0-7]+$"), ["0"])
_SettingsLoader.add_constructor(f"{_TAG}int", _SettingsLoader.number)
_SettingsLoader.add_constructor(f"{_TAG}float", _SettingsLoader.number)
_SettingsLoader.add_constructor(f"{_TAG}seq", _SettingsLoader.sequence)


class _ArgumentLoader(_SettingsLoader):
    """On a command line, where quotes are awkward, `no` and `null` are words."""


for _kind in ("bool", "null"):
    _ArgumentLoader.add_constructor(f"{_TAG}{_kind}", lambda _, node: node.value or None)


def _check_yaml_size(text: str) -> None:
    """Walk the event stream, which allocates nothing, before any value is built."""
    sizes: dict[str | None, tuple[int, int]] = {}
    open_at: list[tuple[str | None, int, int]] = []
    count = length = 0
    for event in yaml.parse(text, _Loader):
        size = (1, 0)
        if isinstance(event, yaml.CollectionStartEvent):
            open_at.append((event.anchor, count, length))
            sizes[event.anchor] = (MAX_YAML_VALUES, 0)  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before, length_before = open_at.pop()
            sizes[anchor] = (count - count_before, length - length_before)
        elif isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = (1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            size = sizes.get(event.anchor, size)
        count, length = count + size[0], length + size[1]
        if len(open_at) > MAX_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if count > MAX_YAML_VALUES:
            raise ValueError(f"it expands past the limit of {MAX_YAML_VALUES:,} values")
        if length > MAX_YAML_CHARACTERS:
            raise ValueError(f"its aliases expand past the limit of {MAX_YAML_CHARACTERS:,} characters")


def _fix(text: str, error: yaml.MarkedYAMLError) -> str:
    if "\N{NO-BREAK SPACE}" in text:
        return "The file has no-break spaces, as text pasted from a web page does: retype them"
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines that were copied with it"
    if re.search(r"^ *\t", text, re.MULTILINE) and not text.lstrip().startswith("{"):
        return "It is indented with a tab: use spaces"
    if re.search("alias|anchor|tag|escape|hexd", f"{error.context} {error.problem}"):
        return "Put text that starts with *, & or !, or that has a backslash, in single quotes"
    return "Correct that line; indent with spaces, and put text that has punctuation in quotes"


def _load(text: str, loader: type[_Loader], origin: object) -> Any:
    try:
        _check_yaml_size(text)
        return yaml.load(text, loader)
    except _Mistake as error:
        raise BenchmarkError(f"{origin}, line {error.line}: {error}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = clipped(str(error.problem), 200)
        raise BenchmarkError(f"{origin}{line}: not valid YAML ({cause}). {_fix(text, error)}.") from error
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets plain errors out for a malformed tagged value, such as `!!bool x`.
        cause = clipped(str(error), 200)
        raise BenchmarkError(f"{origin}: not usable YAML ({cause}). Is it the right file?") from error


def _mapping(path: Path, loader: type[_Loader]) -> dict[Any, Any]:
    # JSON spells a character beyond U+FFFF as two escapes, which YAML refuses.
    text = read_text(path, MAX_YAML_BYTES)
    if path.suffix.lower() == ".json":
        text = re.sub(r"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", _joined_escapes, text)
    content = _load(text, loader, path)
    if content is not None and not isinstance(content, dict):
        raise BenchmarkError(f"{path}: holds no settings. Write one `key: value` on each line.")
    return content or {}


def _joined_escapes(found: re.Match[str]) -> str:
    return json.loads(f'"{found[1]}"') if found[1] else found[0]


def read_yaml(path: Path) -> dict[Any, Any]:
    """The file's top-level mapping; empty for an empty file."""
    return _mapping(path, _Loader)


def read_settings(path: Path) -> dict[str, Any]:
    """As `read_yaml`, for the parsers in `settings`, which need to know how a value was typed."""
    return _mapping(path, _SettingsLoader)


def read_argument(text: str, origin: str) -> Any:
    """A setting's value on a command line: YAML if it is that, and otherwise text, as a glob is."""
    if text in ("True", "False"):  # as Snakemake has it
        return text == "True"
    if re.match(r"['\"][\[{]", text):  # quotes that no shell took off
        text = text.strip("'\"")
    try:
        value = _load(text, _ArgumentLoader, origin)
    except BenchmarkError as error:
        if not isinstance(error.__cause__, yaml.YAMLError):
            raise
        return text.strip("'\"")
    # Nothing in a lone word is a comment or an anchor.
    return text.strip() if isinstance(value, str) and text[0] not in "'\"" else value


def leaves(values: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The keys that lead to each value in nested mappings, apart from nulls."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*path, name))
        elif value is not None:
            yield (*path, name), value
