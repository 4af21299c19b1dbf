"""Writes a function's mean time into its HAT file, and changes no other byte.

A HAT file is also a C header, so it cannot be regenerated from its TOML, and a new line is safe
only beside an existing TOML line. Each plausible edit of the text is tried in turn, and the first
that parses to the old document plus the new key is kept.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.hat.document import parse_document, read_source

KEY = "mean_duration_in_sec"


def require_storable(path: Path, sizes: Mapping[str, Sequence[float]]) -> None:
    """For use before the timing, which takes minutes."""
    if not os.access(path, os.W_OK):
        raise BenchmarkError(f"{path}: is read-only. Copy the package before storing times in it.")
    if swept := [name for name, values in sizes.items() if len(values) > 1]:
        raise BenchmarkError(f"{path}: has room for one time a function. Give {swept[0]} one value.")


def store_means(path: Path, means_s: Mapping[str, float]) -> None:
    """Sets `auxiliary.mean_duration_in_sec` of each named function, in one atomic write."""
    if not means_s:
        return
    text, encoding = read_source(path)
    for name, mean_s in means_s.items():
        text = _with_mean(text, path, name, float(mean_s))
    write_atomically(path, text.encode(encoding))


def _with_mean(text: str, path: Path, name: str, mean_s: float) -> str:
    wanted = parse_document(text, path)
    section = "functions" if name in wanted.get("functions", {}) else "device_functions"
    try:
        auxiliary = wanted[section][name].setdefault("auxiliary", {})
        present, auxiliary[KEY] = KEY in auxiliary, mean_s
    except (KeyError, TypeError, AttributeError):
        raise BenchmarkError(f"{path}: {name} has no table in which to store {KEY}.") from None
    for start, end, replacement in _edits(text, section, name, repr(mean_s), present):
        edited = text[:start] + replacement + text[end:]
        try:
            # By repr, so that a `nan` elsewhere in the file equals itself.
            if _canonical(parse_document(edited, path)) == _canonical(wanted):
                return edited
        except BenchmarkError:
            continue
    raise BenchmarkError(f"{path}: found no place for {KEY}. Give {name} its own [{section}.{name}] header.")


def _canonical(node: object) -> object:
    if isinstance(node, dict):
        return {key: _canonical(value) for key, value in node.items()}
    return repr(node)


def _edits(text: str, section: str, name: str, value: str, present: bool) -> Iterator[tuple[int, int, str]]:
    """(start, end, replacement) for each way to set the key, the likeliest first."""
    entry = f"{KEY} = {value}"
    table = rf"{_key(section)}\.{_key(name)}"
    header = re.search(_header(table), text)
    own_start = header.start() if header else 0

    if present:
        old_values = re.finditer(rf"{KEY}['\"]?[ \t]*=[ \t]*(\"[^\"\n]*\"|'[^'\n]*'|[^\s,}}#]+)", text)
        for old in sorted(old_values, key=lambda old: old.start() < own_start):
            yield old.start(1), old.end(1), value
        return

    for found in re.finditer(_header(rf"{table}\.{_key('auxiliary')}"), text):
        yield found.end(), found.end(), found["indent"] + entry + found["newline"]
    if header:
        indent, newline = header["indent"], header["newline"]
        if following := re.compile(r"(?m)^[ \t]*\[{1,2}[ \t]*[A-Za-z\"']").search(text, header.end()):
            lines = f"{indent}[{header['table']}.auxiliary]{newline}{indent}{entry}{newline}"
            yield following.start(), following.start(), lines
        yield header.end(), header.end(), f"{indent}auxiliary.{entry}{newline}"

    for opening, added in (("auxiliary", entry), (name, f"auxiliary.{entry}")):
        for found in re.compile(rf"{_key(opening)}=[ \t]*\{{").finditer(text, own_start):
            empty = text[found.end() :].lstrip().startswith("}")
            yield found.end(), found.end(), added if empty else f"{added}, "


def _key(name: str) -> str:
    return rf"""[ \t]*+["']?{re.escape(name)}["']?[ \t]*+"""


def _header(table: str) -> str:
    return rf"(?m)^\ufeff?(?P<indent>[ \t]*)\[(?P<table>{table})\][^\r\n]*(?P<newline>\r?\n)"
