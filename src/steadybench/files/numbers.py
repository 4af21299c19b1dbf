"""Numbers as people type them. Only the setting knows whether `1.10` is an amount or a folder's name."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

MAX_STEP = 10  # between neighbours in an ordinary sweep
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"


class Typed:
    """A number that prints as it was typed."""

    text: str

    def __repr__(self) -> str:
        return self.text


class TypedInt(Typed, int):
    pass


class TypedFloat(Typed, float):
    pass


class TypedList(list[Any]):
    """`text` keeps the spaces after its commas, which tell `8, 192` from `8,192`."""

    text: str


def typed(value: Any, text: str) -> Any:
    kept = (TypedList if isinstance(value, list) else TypedInt if isinstance(value, int) else TypedFloat)(
        value
    )
    kept.text = text
    return kept


def plain(value: Any) -> Any:
    """Without the spelling, which encoders and keys must not see."""
    if isinstance(value, Typed):
        return int(value) if isinstance(value, int) else float(value)  # type: ignore[arg-type]
    if type(value) in (list, TypedList, tuple):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    return {key: plain(each) for key, each in value.items()} if type(value) is dict else value


def split_list(text: str) -> list[str]:
    """The values in `a, b` or `a;b`."""
    return typed([part.strip() for part in re.split("[,;]", text) if part.strip()], text)


def clock_seconds(value: Any) -> Any:
    """`1:30` or `1:00:00` in seconds; anything else as it is."""
    if not (isinstance(value, str) and re.fullmatch(r"\d{1,6}(:[0-5]\d){1,2}(\.\d+)?", value)):
        return value
    return sum(float(part) * 60**place for place, part in enumerate(reversed(value.split(":"))))


def advice(value: Any) -> str:
    """How to write a number that has separators in it; empty if that is not what is wrong."""
    text = str(value).strip() if isinstance(value, str | Typed) else ""
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,.'\u2019\s]\d{3}){1,5}", text)
    if grouped and ("." in text or not _is_sweep(list(map(int, re.findall(r"\d+", text))))):
        return f"; write {re.sub(r'[^0-9]', '', text)}, with no comma, space or point between the thousands"
    if re.fullmatch(r"\d{1,15},\d{1,15}%?", text):
        return f"; this takes one number, and a comma is no decimal point: write {text.replace(',', '.')}"
    if re.fullmatch(r"\d+([ ,]+\d+)+", text):
        return "; where several values are taken, write them as [1, 2]"
    if re.fullmatch(r"\d+(\s*[-:]\s*\d+|\.\.\.?\d+)+", text):
        return "; write a plain number, not a range or hours and minutes"
    return ""


def has_point_groups(value: Any) -> bool:
    """As `100.000`, which is a whole number either way."""
    return isinstance(value, str | Typed) and bool(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value).strip()))


def _is_sweep(parts: list[int], seldom_over: float = math.inf) -> bool:
    """As 64,128, 1,100 or 100,250 are, and 8,192, 65,536 or 1,500 are not."""
    whole = int("".join(f"{part:03}" for part in parts))
    if all(part.bit_count() == 1 for part in parts):
        return True
    if min(parts[1:]) < 100 or whole % 1024 == 0:  # the first has a leading zero
        return False
    if whole > seldom_over or (len(parts) > 2 and all(part % 10 == 0 or part % 8 == 0 for part in parts[1:])):
        return whole % 512 != 0
    return all(
        b == 100
        or (b.bit_count() == 1 and a < b)
        or a < b <= 2 * a
        or (max(a, b) <= MAX_STEP * min(a, b) and math.gcd(a, b) >= (4 if a < b else 25))
        for a, b in pairwise(parts)
    )


def cut_numbers(items: Any, seldom_over: float = math.inf) -> Iterator[tuple[str, bool]]:
    """Each stretch of a list that may be one number, cut at its commas.

    With it comes whether it surely looks like one. If not, it is one only where the setting takes its value.
    """
    text = getattr(items, "text", None) or ", ".join(str(item).replace(",", ", ") for item in items)
    for found in re.finditer(r"(?<![\d.])[1-9]\d{0,2}(,\d{3})*(,\s*0\d\d)+(,\d{3})*(?!\d)", text):
        yield re.sub(r"\s", "", found[0]), True
    for run in re.findall(r"(?<![\w.])\d{1,15}(?:,\d{1,15})+(?!\w)", text):
        words = run.split(",")
        parts = list(map(int, words))
        if re.fullmatch(_GROUPED, run):
            if not _is_sweep(parts, seldom_over):
                yield run, len(parts) == 2
        elif len(parts) == 2:
            if ", " in text and (len(words[1]) == 1 or parts[1] < parts[0]):
                yield run, False  # as in 1,5, 2,5
        elif parts not in (sorted(parts), sorted(parts, reverse=True)):
            for a, b in pairwise(words):
                if re.fullmatch(_GROUPED, f"{a},{b}") and not _is_sweep([int(a), int(b)], seldom_over):
                    yield f"{a},{b}", True


def uncut(stretch: str) -> str:
    """The one number that `cut_numbers` saw."""
    return stretch.replace(",", "" if re.fullmatch(_GROUPED, stretch) else ".")
