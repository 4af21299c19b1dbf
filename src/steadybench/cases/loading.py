"""Imports a user's file of cases, and names its points in the same way in every process."""

import importlib.machinery as machinery
import importlib.util
import numbers
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.files.bundle import is_local
from steadybench.measure.case import MODES, BenchmarkCase, Params

MAX_POINTS = 10_000  # in one file; a mistaken grid should fail at once, not run for a week
MAX_LABEL_CHARACTERS = 80


@dataclass(frozen=True)
class UserPoint:
    case: BenchmarkCase
    params: Params  # as the user wrote them
    label: dict[str, Any]  # the same as JSON, and unique among the entries of that name


class _SourceOnlyLoader(machinery.SourceFileLoader):
    """Python trusts a `.pyc` whose source has the same size and second, and would run the code before an edit."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _local_finder(folder: str) -> machinery.FileFinder:
    if not (Path(folder).is_dir() and is_local(Path(folder))):
        raise ImportError(folder)
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
    )


def load_entries(path: Path) -> list[UserPoint]:
    """Import the file, with its folder first on the path as for a script, and list its points."""
    try:
        cases = getattr(_import(path), "CASES", None)
        cases = list(cases) if isinstance(cases, Iterator) else cases
    except SkipCase:
        raise
    except (Exception, SystemExit) as error:
        raise BenchmarkError(describe_error(error, path)) from error
    cases = [cases] if isinstance(cases, BenchmarkCase) else cases
    if not cases or not isinstance(cases, list | tuple):
        raise BenchmarkError(f"{path}: defines no cases. Add `CASES = [function_case(my_function)]`.")
    entries: list[UserPoint] = []
    seen: Counter[str] = Counter()
    for index, case in enumerate(cases):
        for params in _checked_params(case, f"{path}: CASES[{index}]"):
            label = {str(key): _label(value) for key, value in params.items()}
            seen[identity := repr((case.name, sorted(label.items())))] += 1
            entries.append(
                UserPoint(case, params, label | ({"#": seen[identity]} if seen[identity] > 1 else {}))
            )
            if len(entries) > MAX_POINTS:
                raise BenchmarkError(f"{path}: has over {MAX_POINTS:,} points. Use fewer params.")
    return entries


def describe_error(error: BaseException, path: Path) -> str:
    """The exception, after the line of `path` and the line of the local module where it arose."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        message = error.msg
    own = [place for place in places if Path(place[0]) == path]
    local = [place for place in places if Path(place[0]).is_file() and is_local(Path(place[0]))]
    named = dict.fromkeys(f"{Path(file).name}, line {line}" for file, line in own[-1:] + local[-1:])
    return f"{', via '.join(reversed(named)) or path.name}: {type(error).__name__}: {message}"


def _import(path: Path) -> Any:
    if _local_finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _local_finder)
        sys.path_importer_cache.clear()
    sys.path.insert(0, str(path.parent))
    # Not the file's own name, which could be that of a module already imported.
    name = "steadybench_user_cases"
    spec = importlib.util.spec_from_file_location(name, path, loader=_SourceOnlyLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _checked_params(case: Any, where: str) -> list[Params]:
    if not isinstance(case, BenchmarkCase):
        raise BenchmarkError(f"{where} is a {type(case).__name__}. Wrap a function in function_case(...).")
    if not case.supported_modes():
        raise BenchmarkError(f"{where} has no usable mode. Choose from {', '.join(MODES)}.")
    params: Any = case.params
    params = [params] if isinstance(params, Mapping) else params or [{}]
    if not isinstance(params, list | tuple) or not all(isinstance(point, Mapping) for point in params):
        raise BenchmarkError(f"{where}: `params` must be a tuple of mappings, such as ({{'n': 64}},).")
    return list(params)


def _label(value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real) and abs(float(value)) < float("inf"):
        return float(value)
    if isinstance(value, set | frozenset):  # their order differs between processes
        value = sorted(map(str, value))
    text = str(getattr(value, "__name__", value))
    return " ".join(re.sub(r" at 0x[0-9a-f]+", "", text).split())[:MAX_LABEL_CHARACTERS]
