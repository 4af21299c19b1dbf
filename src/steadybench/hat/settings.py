"""The `hat` section of the config. The command and the Python functions go through it too."""

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.numbers import advice
from steadybench.files.settings import Parser, Setting, boolean, integer, list_of, positive_number, text
from steadybench.files.terminal import shown
from steadybench.hat.sizes import parse_size
from steadybench.hat.values import size_keys


def _mapping_of(item: Parser) -> Parser:
    def parse(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError(f"expected names with values, as in {{name: value}}, got {shown(value)}")
        return {text(key): item(entry) for key, entry in value.items()}

    return parse


def _number(value: Any) -> int | float:
    try:
        amount = value if isinstance(value, int) else int(value) if str(value).isdigit() else float(value)
        if math.isfinite(amount):
            return int(amount) if isinstance(amount, bool) else amount
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"expected a number, got {shown(value)}{advice(value)}")


def _not_negative(value: Any) -> float:
    if isinstance(value, bool) or _number(value) < 0:
        raise ValueError(f"expected a number that is 0 or more, got {value!r}")
    return float(_number(value))


def _range(value: Any) -> list[int | float]:
    if isinstance(value, list | tuple) and len(value) == 2 and _number(value[0]) <= _number(value[1]):
        return [_number(bound) for bound in value]
    raise ValueError(f"expected the lowest and the highest value, as in [0, 1], got {shown(value)}")


def _reference(value: Any) -> str:
    path, _, name = text(value).rpartition(":")
    if not (path and name.isidentifier()):
        raise ValueError(f"expected FILE.py:FUNCTION, got {value!r}")
    return str(value)


def _arithmetic(value: Any) -> str:
    try:
        return parse_size(text(value)).text
    except BenchmarkError as error:
        raise ValueError(str(error)) from None


def _size(value: Any) -> int | float | str:
    """A formula is told from a misspelt number by its name, which `_sizes` checks."""
    if isinstance(value, str):
        with contextlib.suppress(BenchmarkError):
            if parse_size(value).names and value.strip().lower() not in ("nan", "inf", "infinity"):
                return value.strip()
    return _number(value)


def _sizes(value: Any) -> dict[str, Any]:
    sizes = _mapping_of(list_of(_size))(value)
    sizes = {re.sub(r"\s*=\s*", "=", key): values for key, values in sizes.items()}
    given = {key.rpartition(".")[2] for key in size_keys(sizes)}
    for formula in (each for values in sizes.values() for each in values if isinstance(each, str)):
        if not given.issuperset(parse_size(formula).names):
            raise ValueError(
                f"expected a number, or a formula of sizes that are given too, got {shown(formula)}"
            )
    return sizes


SECTION = {
    "packages": Setting(
        [], list_of(text, allow_empty=True), ".hat files, folders or globs; this runs their code"
    ),
    "functions": Setting(
        [], list_of(text, allow_empty=True, split=True), "names or globs to time; default: all"
    ),
    "sizes": Setting(
        {}, _sizes, "NAME, FUNCTION.NAME or M=N=K: a value or a list of them, or a formula such as 2*M"
    ),
    "default_size": Setting(128, integer(), "for runtime sizes that `sizes` leaves out"),
    "references": Setting({}, _mapping_of(_reference), "FUNCTION: FILE.py:NAME, its NumPy version"),
    "variants": Setting(
        {},
        _mapping_of(list_of(text, split=True)),
        "NAME: [FUNCTIONs] that do the same work; default: by reference",
    ),
    "settings": Setting(
        [],
        list_of(text, allow_empty=True, split=True),
        "names in `sizes`, such as a tile's, that leave the work the same",
    ),
    "tolerance": Setting(None, positive_number, "relative error allowed; default: by element type"),
    "inputs": Setting({}, _mapping_of(text), "FUNCTION: FILE.npz, arrays to use in place of random ones"),
    "ranges": Setting(
        {}, _mapping_of(_range), "NAME or FUNCTION.NAME: [low, high] of an array's random values"
    ),
    "flops": Setting({}, _mapping_of(_arithmetic), "FUNCTION: operations in one call, such as 2*M*N*K"),
    "bytes": Setting({}, _mapping_of(_arithmetic), "FUNCTION: bytes that one call reads and writes"),
    "deallocator": Setting(None, text, "the function, such as free, that releases allocated results"),
    "check_target": Setting(True, boolean, "skip a package whose OS, CPU or GPU requirements are not met"),
    "min_time_s": Setting(0.5, _not_negative, "least timed seconds for a function in each round"),
    "min_batches": Setting(10, integer(), "least batches in each round"),
    "min_calls": Setting(1, integer(), "least calls in a batch"),
    "input_sets_mb": Setting(None, _not_negative, "MiB to rotate through; default: twice the cache, or 50"),
}
