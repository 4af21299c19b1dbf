"""The filter's syntax, as on the report's page: `gqa context >= 256 status=ok`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steadybench.files.settings import text
from steadybench.files.terminal import shown

_WORD = r""""[^"]*"|'[^']*'|[^\s<>=!"'](?:[^\s<>=!]|!(?!=))*"""
_VALUE = r""""[^"]*"|'[^']*'|[^\s<>=!"'](?:,\s+|[^\s<>])*"""
_TERM = re.compile(rf"\s*({_WORD})(?:\s*(<=|>=|!=|==|<|>|=)\s*({_VALUE}))?(?=\s|$)(?!\s*(?:[<>=]|!=))")


@dataclass(frozen=True)
class Condition:
    """Without a `column`, `value` is text to find in a row's names."""

    column: str
    sign: str
    value: str

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "\"'" else word


def conditions(typed: str) -> list[Condition]:
    found, at, typed = [], 0, typed.strip()
    while at < len(typed):
        if not (term := _TERM.match(typed, at)):
            raise ValueError(
                f"cannot read {shown(typed[at:].strip())}. Write words, or comparisons such as context>=256, "
                "with quotes around a value that has spaces"
            )
        word, sign, value = term.groups()
        if sign:
            found.append(Condition(_unquoted(word), "=" if sign == "==" else sign, _unquoted(value)))
        elif word.lower() in ("or", "|", "||", "not"):
            raise ValueError(
                f"there is no `{word}`. Write engine=xla,native for either value, or engine!=xla"
            )
        elif word.lower() not in ("and", "&", "&&"):
            found.append(Condition("", "", _unquoted(word)))
        at = term.end()
    return found


def _quoted(word: str) -> str:
    return f"'{word}'" if '"' in word else f'"{word}"'


def equality(column: str, value: str) -> str:
    """As one would type it."""
    return "=".join(word if re.fullmatch(r"[\w.,/+-]+", word) else _quoted(word) for word in (column, value))


def parse_filter(given: Any) -> str:
    """From the text, a list of such texts, or `{column: value or values}`."""
    if isinstance(given, Mapping):
        lists = {name: value if isinstance(value, list) else [value] for name, value in given.items()}
        given = [equality(str(name), ",".join(map(str, values))) for name, values in lists.items()]
    typed = " ".join(text(part) for part in (given if isinstance(given, list) else [given]) if part != "")
    conditions(typed)
    return typed
