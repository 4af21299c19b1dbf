"""Reads a HAT file as TOML within fixed limits, and takes typed fields out of its tables."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from steadybench.errors import BenchmarkError

# A generated package spends about 1 kB on a function and nests 6 deep.
MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 64

# tomllib takes quadratic time over a dotted key, so a long one is refused before it parses.
_LONG_DOTTED_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}"""
)
_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "a table"}

T = TypeVar("T")


def read_source(path: Path) -> tuple[str, str]:
    """The file's text and the encoding that gives back its exact bytes; a BOM stays in the text."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BenchmarkError(f"{path}: {error.strerror}. Give the path of a .hat file.") from None
    if len(data) > MAX_FILE_BYTES:
        raise BenchmarkError(f"{path}: over {MAX_FILE_BYTES >> 20} MiB. Split the package.")
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2])
    try:
        return data.decode(encoding or "utf-8"), encoding or "utf-8"
    except UnicodeDecodeError:
        # Only comments and descriptions can hold such bytes: C names are ASCII.
        return data.decode("latin-1"), "latin-1"


def parse_document(text: str, path: Path) -> dict[str, Any]:
    too_deep = BenchmarkError(f"{path}: nested over {MAX_NESTING} deep. Flatten its tables.")
    if _LONG_DOTTED_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise BenchmarkError(f"{path}: a HAT file must be valid TOML: {error}") from None
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        children = (c for node in level for c in (node.values() if type(node) is dict else node))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def field(table: Mapping[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """`table[key]`, which must be of that kind. Without a default the key is required."""
    value = table.get(key, default)
    if value is None:
        raise BenchmarkError(f"`{key}` is missing")
    if type(value) is not kind:
        raise BenchmarkError(f"`{key}` must be {_KINDS[kind]}, not {repr(value)[:60]}")
    return value


def list_field(table: Mapping[str, Any], key: str, kind: type[T]) -> tuple[T, ...]:
    """The list at `table[key]`, empty if absent, whose items must be of that kind."""
    items = field(table, key, list, [])
    if any(type(item) is not kind for item in items):
        raise BenchmarkError(f"each item of `{key}` must be {_KINDS[kind]}")
    return tuple(items)
