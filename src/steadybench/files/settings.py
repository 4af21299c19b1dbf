"""A small schema for config sections: defaults, forgiving parsers, and errors that name the fix.

A parser takes the value as YAML gave it and returns the clean one, or raises ValueError with what it expected.
"""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from steadybench.errors import BenchmarkError

Parser = Callable[[Any], Any]
MAX_LIST_ITEMS = 5000


@dataclass(frozen=True)
class Setting:
    default: Any
    parse: Parser
    help: str  # one line, for the config that `steadybench init` writes
    suggested: Any = None  # what that config gives it, if not the default


Schema = Mapping[str, "Setting | Schema"]


def nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(known), n=1, cutoff=0)[0]


def key_name(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def parse_section(given: Any, schema: Schema, prefix: str = "") -> dict[str, Any]:
    """Every key of `schema`, from `given` or its default. Keys ignore case; a null value means the default."""
    if given is None:
        given = {}
    if not isinstance(given, Mapping):
        raise BenchmarkError(
            f"`{prefix.rstrip('.')}` is {given!r}, but must be a section with the keys {', '.join(schema)}."
        )
    values = {}
    for key, value in given.items():
        name = key_name(key)
        if name not in schema:
            raise BenchmarkError(
                f"unknown key `{prefix}{key}`. Did you mean `{prefix}{nearest(name, schema)}`?"
            )
        if name in values:
            raise BenchmarkError(f"`{prefix}{name}` is given twice. Keep one.")
        values[name] = value
    parsed = {}
    for name, setting in schema.items():
        value = values.get(name)
        if not isinstance(setting, Setting):
            parsed[name] = parse_section(value, setting, f"{prefix}{name}.")
            continue
        try:
            parsed[name] = setting.default if value is None else setting.parse(value)
        except ValueError as error:
            raise BenchmarkError(f"`{prefix}{name}`: {error}.") from error
    return parsed


def _as_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def integer(low: int = 1, high: int = 2**31 - 1) -> Parser:
    def parse(value: Any) -> int:
        amount = _as_float(value)
        if not (low <= amount <= high and amount.is_integer()):
            raise ValueError(f"expected a whole number from {low} to {high:,}, got {value!r}")
        return int(amount)

    return parse


def positive_number(value: Any) -> float:
    amount = _as_float(value)
    if not 0 < amount < math.inf:
        raise ValueError(f"expected a number above 0, with a decimal point and no unit, got {value!r}")
    return amount


def percent(value: Any) -> float:
    """2, "2" or "2%"."""
    try:
        amount = math.nan if isinstance(value, bool) else float(str(value).strip().removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"expected a percentage of 0 or more, such as 2, got {value!r}")
    return amount


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, got {value!r}")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, bool | Mapping | list | tuple | None) or value == "" or "\0" in str(value):
        raise ValueError(f"expected text, got {value!r}; put it in quotes")
    return str(value)


def choice(*options: str, aliases: Mapping[str, str] | None = None) -> Parser:
    names = {option.lower(): option for option in options} | dict(aliases or {})

    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in names:
            closest = names[nearest(word, names)]
            raise ValueError(f"{value!r} is not one of {', '.join(options)}; the nearest is `{closest}`")
        return names[word]

    return parse


def list_of(item: Parser, *, allow_empty: bool = False, split: bool = False) -> Parser:
    """A list without repeats. A lone value is a list of one; with `split`, so is `a, b` a list of two."""

    def parse(value: Any) -> list[Any]:
        if split and isinstance(value, str):
            value = [part for part in value.replace(";", ",").split(",") if part.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_LIST_ITEMS:
            raise ValueError(f"the list has {len(items):,} values, and the limit is {MAX_LIST_ITEMS:,}")
        if not items and not allow_empty:
            raise ValueError("the list is empty; add a value, or remove the key to get the default")
        return list({repr(parsed): parsed for parsed in map(item, items)}.values())

    return parse
