"""Imports a user's file of cases, and names its points in the same way in every process."""

import contextlib
import itertools
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from steadybench.cases.adopted import kinds
from steadybench.cases.adopted.importing import asv_cases_in, imported_for
from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.case import MODES, BenchmarkCase, Params
from steadybench.measure.strays import only_this_process
from steadybench.measure.user_file import describe_error, import_file
from steadybench.records.sound import MAX_NAME_CHARACTERS, text

MAX_POINTS = 10_000  # in one file; a mistaken grid should fail at once, not run for a week
MAX_LABEL_CHARACTERS = 80


class NoCases(BenchmarkError):
    """The file can be imported, but has nothing to time."""


@dataclass(frozen=True)
class UserPoint:
    case: BenchmarkCase
    params: Params  # as the user wrote them
    label: dict[str, Any]  # the same as JSON, and unique among the entries of that name


def load_entries(path: Path) -> list[UserPoint]:
    """Import the file, with its folder first on the path as for a script, and list its points.

    A bad entry becomes one point, which fails with the cause.
    """
    faults: list[str] = []
    try:
        with only_this_process():
            found = list(itertools.islice(_points(_cases_of(path), path, faults), MAX_POINTS + 1))
    except SkipCase:
        raise
    except (Exception, SystemExit) as error:
        raise BenchmarkError(describe_error(error, path)) from error
    if not found:
        raise NoCases(
            f"{path}: defines no cases. Add `CASES = [function_case(my_function)]`, a test that uses the "
            "`benchmark` fixture, or an asv benchmark."
        )
    if len(faults) == len(found):
        raise BenchmarkError(faults[0])
    if len(found) > MAX_POINTS:
        raise BenchmarkError(f"{path}: has over {MAX_POINTS:,} points. Use fewer cases or params.")
    entries: list[UserPoint] = []
    seen: Counter[str] = Counter()
    for case, params in found:
        label = {text(key, MAX_NAME_CHARACTERS): _label(value) for key, value in params.items()}
        seen[identity := repr((case.name, sorted(label.items())))] += 1
        entries.append(UserPoint(case, params, label | ({"#": seen[identity]} if seen[identity] > 1 else {})))
    return entries


def _cases_of(path: Path) -> Iterable[Any]:
    """Its `CASES`, or else the benchmarks that it has for another tool."""
    tool = kinds.tool_of(path)
    module, adopted = (
        imported_for(tool, path) if tool else (import_file(path, "steadybench_user_cases"), None)
    )
    cases = getattr(module, "CASES", None)
    cases = [cases] if isinstance(cases, BenchmarkCase) else cases
    if module and adopted is None and cases is None:  # its classes may only inherit their benchmarks
        return asv_cases_in(module)
    if adopted is not None and not _holds_a_case(cases):
        return adopted
    return cases if isinstance(cases, list | tuple | Iterator) else ()


def _holds_a_case(cases: Any) -> bool:
    return isinstance(cases, list | tuple) and any(isinstance(each, BenchmarkCase) for each in cases)


def _points(cases: Iterable[Any], path: Path, faults: list[str]) -> Iterator[tuple[BenchmarkCase, Params]]:
    """One at a time, as there may be no end to them."""
    for index, case in enumerate(cases):
        place, is_case = f"CASES[{index}]", isinstance(case, BenchmarkCase)
        name, group = (
            text(each, MAX_NAME_CHARACTERS) for each in ((case.name, case.group) if is_case else (place, ""))
        )
        try:
            points = _checked_params(case, f"{path}: {place}")
        except Exception as error:
            faults.append(
                text(
                    error if isinstance(error, BenchmarkError) else f"{place}: {describe_error(error, path)}"
                )
            )
            yield _failing(name, group, faults[-1]), {}
            continue
        is_same = type(case.name) is type(case.group) is str and (name, group) == (case.name, case.group)
        named = case if is_same else replace(case, name=name, group=group)
        yield from ((named, params) for params in points)


def _failing(name: str, group: str, cause: str) -> BenchmarkCase:
    def fail(_: Any) -> NoReturn:
        raise BenchmarkError(cause)

    return BenchmarkCase(name, group, ({},), fail, fail, fail, modes=("hot_op",))


def _checked_params(case: Any, where: str) -> list[Params]:
    if not isinstance(case, BenchmarkCase):
        raise BenchmarkError(f"{where} is a {type(case).__name__}. Wrap a function in function_case(...).")
    if not case.supported_modes():
        raise BenchmarkError(f"{where} has no usable mode. Choose from {', '.join(MODES)}.")
    params: Any = case.params
    params = [params] if isinstance(params, Mapping) else params or [{}]
    params = (
        list(itertools.islice(params, MAX_POINTS + 1)) if isinstance(params, list | tuple | Iterator) else []
    )
    if not params or not all(isinstance(point, Mapping) for point in params):
        raise BenchmarkError(f"{where}: `params` must be a tuple of mappings, such as ({{'n': 64}},).")
    return params


def _label(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    with contextlib.suppress(Exception):  # a number that no float can hold, or an object that raises
        if isinstance(value, numbers.Real) and abs(float(value)) < float("inf"):
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        if isinstance(value, set | frozenset):  # their order differs between processes
            value = sorted(map(str, value))
        value = getattr(value, "__name__", value)
    return " ".join(re.sub(r" at 0x[0-9a-f]+", "", text(value)).split())[:MAX_LABEL_CHARACTERS]
