"""Typed access to a model's config, as people and trainers write it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from steadybench.errors import BenchmarkError

# Limits far above any trained model. They stop a typo from building an endless layout.
MAX_SIZE = 1 << 31
MAX_BLOCKS = 4096
MAX_HEAD_SIZE = 1 << 16
MAX_EXPERTS = 1 << 16
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


class Options:
    """A missing or null key takes the default; with no default it is an error."""

    def __init__(self, path: Path, values: Mapping[str, Any]) -> None:
        self.path = path
        self.values = values

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def fail(self, cause: str) -> NoReturn:
        raise BenchmarkError(f"{self.path}: {cause}")

    def flag(self, key: str, default: bool) -> bool:
        value = _TRUTH.get(str(self._get(key, default)).strip().lower())
        if value is None:
            self._reject(key, "true or false")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if isinstance(value, bool) or not math.isfinite(number):
            self._reject(key, "a number, such as 2 or 0.5")
        return number

    def positive(self, key: str, default: float | None = None) -> float:
        number = self.number(key, default)
        if number <= 0:
            self._reject(key, "a number above 0")
        return number

    def integer(self, key: str, default: int | None = None, *, least: int = 1, most: int = MAX_SIZE) -> int:
        number = self.number(key, default)
        if not (number.is_integer() and least <= number <= most):
            self._reject(key, f"a whole number from {least} to {most}")
        return int(number)

    def word(self, key: str, default: str | None = None, choices: Sequence[str] = ()) -> str:
        word = str(self._get(key, default)).strip().lower()
        if choices and word not in choices:
            self._reject(key, f"one of {', '.join(choices)}")
        return word

    def _get(self, key: str, default: object) -> Any:
        if not self.has(key) and default is None:
            self.fail(f"`{key}` is not set. Add it.")
        return self.values[key] if self.has(key) else default

    def _reject(self, key: str, wanted: str) -> NoReturn:
        self.fail(f"`{key}` is {self.values.get(key)!r:.60}. Set it to {wanted}.")
