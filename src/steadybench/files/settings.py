"""A small schema for config sections: defaults, forgiving parsers, and errors that name the fix.

A parser takes the value as YAML gave it and returns the clean one, or raises ValueError with what it expected.
A number in a config prints as it was typed, so `str` gives `1.10` for a name.
"""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files import numbers
from steadybench.files.terminal import clipped, printable, shown

Parser = Callable[[Any], Any]
MAX_LIST_ITEMS = 5000


@dataclass(frozen=True)
class Setting:
    default: Any
    parse: Parser
    help: str  # one line, for the config that `steadybench init` writes
    suggested: Any = None  # what that config gives it, if not the default


Schema = Mapping[str, "Setting | Schema"]


class UnknownKey(BenchmarkError):
    """`prefix` names the section that `schema` describes."""

    def __init__(self, key: Any, schema: Schema, prefix: str) -> None:
        self.name, self.schema, self.prefix = key_name(key), schema, prefix
        self.cause = f"unknown key `{prefix}{printable(clipped(str(key), 80))}`."
        super().__init__(f"{self.cause} Did you mean `{prefix}{nearest(self.name, schema)}`?")


class BadValue(BenchmarkError):
    def __init__(self, message: str, setting: Setting, value: Any) -> None:
        super().__init__(message)
        self.setting, self.value = setting, value


def nearest(word: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(word[:100], list(known), n=1, cutoff=0)[0]


def key_name(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def parse_section(given: Any, schema: Schema, prefix: str = "") -> dict[str, Any]:
    """Every key of `schema`, from `given` or its default. Keys ignore case; a null value means the default."""
    if given is None:
        given = {}
    if not isinstance(given, Mapping):
        raise BenchmarkError(
            f"`{prefix.rstrip('.')}` is {shown(given)}, but must be a section with the keys {', '.join(schema)}. "
            "Write each as `key: value`, indented, with a space after the colon and no dash in front."
        )
    values = {}
    for key, value in given.items():
        name = key_name(key)
        if name not in schema:
            raise UnknownKey(key, schema, prefix)
        if name in values:
            raise BenchmarkError(f"`{prefix}{name}` is given twice. Keep one.")
        values[name] = value
    parsed = {}
    for name, setting in schema.items():
        value = values.get(name)
        if not isinstance(setting, Setting):
            parsed[name] = parse_section(value, setting, f"{prefix}{name}.")
            continue
        if name.endswith("_s"):
            value = numbers.clock_seconds(value)
        try:
            parsed[name] = setting.default if value is None else numbers.plain(setting.parse(value))
        except ValueError as error:
            raise BadValue(f"`{prefix}{name}`: {clipped(str(error))}.", setting, value) from error
    return parsed


def _as_float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _not_a(wanted: str, value: Any) -> ValueError:
    return ValueError(f"expected {wanted}, got {shown(value)}{numbers.advice(value)}")


def _word(value: Any) -> str:
    return shown(value) if isinstance(value, Mapping | list | tuple) else str(value).strip().lower()


def integer(low: int = 1, high: int = 2**31 - 1) -> Parser:
    def parse(value: Any) -> int:
        amount = _as_float(value)
        if not (low <= amount <= high and amount.is_integer()) or numbers.has_point_groups(value):
            raise _not_a(f"a whole number from {low} to {high:,}", value)
        return int(amount)

    return parse


def positive_number(value: Any) -> float:
    amount = _as_float(value)
    if not 0 < amount < math.inf:
        raise _not_a("a number above 0, with a decimal point and no unit", value)
    return amount


def percent(value: Any) -> float:
    """2, "2" or "2%"."""
    amount = _as_float(value.strip().removesuffix("%") if isinstance(value, str) else value)
    if not 0 <= amount < math.inf:
        raise _not_a("a percentage of 0 or more, such as 2", value)
    return amount


def boolean(value: Any) -> bool:
    word = _word(value)
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, got {shown(value)}")
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, bool | None):
        words = {True: "yes, on or true", False: "no, off or false", None: "null, ~ or nothing"}[value]
        raise ValueError(f"expected text, got {value}, as YAML reads a bare {words}; put it in quotes")
    if isinstance(value, Mapping | list | tuple):
        raise ValueError(
            f"expected text, got {shown(value)}; give just the name or path, in quotes if it has `: ` or brackets"
        )
    if value == "" or "\0" in str(value):
        raise ValueError(f"expected text, got {shown(value)}")
    return str(value)


def choice(*options: str, aliases: Mapping[str, str] | None = None) -> Parser:
    names = {option.lower(): option for option in options} | dict(aliases or {})

    def parse(value: Any) -> str:
        if (word := _word(value)) not in names:
            closest = names[nearest(word, names)]
            raise ValueError(f"{shown(value)} is not one of {', '.join(options)}; the nearest is `{closest}`")
        return names[word]

    return parse


def _takes_number(item: Parser, word: str) -> bool:
    with suppress(ValueError, TypeError, BenchmarkError):
        parsed = item(word)
        return isinstance(parsed[0] if isinstance(parsed, list) and parsed else parsed, int | float)
    return False


def _refuse_cut_numbers(items: Any, item: Parser, seldom_over: float) -> None:
    for stretch, is_sure in numbers.cut_numbers(items, seldom_over):
        whole, parts = numbers.uncut(stretch), stretch.split(",")
        if _takes_number(item, whole) or (is_sure and _takes_number(item, parts[0])):
            values = [part.lstrip("0") for part in parts]
            apart = f", or `{', '.join(values)}` if you mean {len(parts)} values" if all(values) else ""
            raise ValueError(
                f"a comma separates values, so {stretch} is not read as one number; write {whole}{apart}"
            )


def list_of(
    item: Parser, *, allow_empty: bool = False, split: bool = False, seldom_over: float = math.inf
) -> Parser:
    """A list without repeats. A lone value is a list of one; with `split`, so is `a, b` a list of two.

    Where a value is `seldom_over` 1000, `4,200` is two values without a doubt.
    """

    def parse(value: Any) -> list[Any]:
        if split and isinstance(value, str):
            value = numbers.split_list(value)
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_LIST_ITEMS:
            raise ValueError(f"the list has {len(items):,} values, and the limit is {MAX_LIST_ITEMS:,}")
        if not items and not allow_empty:
            raise ValueError("the list is empty; add a value, or remove the key to get the default")
        _refuse_cut_numbers(items, item, seldom_over)
        parsed = [numbers.plain(item(each)) for each in items]
        return list({repr(each): each for each in parsed}.values())

    return parse
