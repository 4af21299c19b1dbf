"""In the worker: cases for a function that its file does not list as one."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from steadybench.cases.function import function_case
from steadybench.cases.loading import load_entries
from steadybench.cases.parameters import Parameters
from steadybench.errors import BenchmarkError, SkipCase
from steadybench.files.settings import nearest
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.user_file import describe_error, import_file

Function = Callable[..., Any]


def cases_for(file: str, name: str, lenders: Sequence[tuple[str, str]]) -> list[BenchmarkCase]:
    """The cases of its own file that call it; or else those of another side, with it in their function's place."""
    path = Path(file)
    module, cases = _load(path)  # first, so that its own modules win over a lender's of the same name
    function = _function(module, cases, name, path)
    if own := _calling(function, cases):
        return [replace(case, name=name) for case in own]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # as for many that are written in C
        parameters = None
    for other, other_name in lenders if parameters != [] else ():
        their_module, theirs = (module, cases) if other == file else _load(Path(other))
        sys.path.insert(0, str(path.parent))
        named = [case for case in theirs if case.name == other_name]
        named = named or _calling(getattr(their_module, other_name, None), theirs)
        if named and all(map(_can_lend, named)):
            return [_calling_instead(case, function, name) for case in named]
    needed = [
        each.name
        for each in parameters or ()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if needed:
        raise BenchmarkError(
            f"{path.name}: `{name}` needs arguments ({', '.join(needed)}), and no side has a case that makes them. "
            f"Add `CASES = [steadybench.function_case({name}, inputs=lambda: ...)]`; the other sides then use "
            "the same inputs."
        )
    return [function_case(function, name=name)]


def _load(path: Path) -> tuple[ModuleType, list[BenchmarkCase]]:
    """The module and its cases come from one import, as they may share classes and state."""
    cases = []
    with contextlib.suppress(BenchmarkError):  # it need have no cases; any other fault comes again below
        cases = [replace(entry.case, params=(entry.params,)) for entry in load_entries(path)]
        for module in reversed(list(sys.modules.values())):
            if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
                return module, cases
    try:
        return import_file(path, "steadybench_user_function"), cases
    except SkipCase:
        raise
    except (Exception, SystemExit) as error:
        raise BenchmarkError(describe_error(error, path)) from error


def _function(module: ModuleType, cases: Sequence[BenchmarkCase], name: str, path: Path) -> Function:
    try:
        found = attrgetter(name)(module)
    except AttributeError:
        functions = (key for key, value in vars(module).items() if callable(value) and key[:2] != "__")
        known = [*(case.name for case in cases), *functions]
        hint = f"The nearest is `{nearest(name, known)}`." if known else "Define it there."
        raise BenchmarkError(f"{path.name}: has no case or function `{name}`. {hint}") from None
    if not callable(found):
        raise BenchmarkError(f"{path.name}: `{name}` is a {type(found).__name__}. Name a function or a case.")
    return found


def _calling(function: Any, cases: Sequence[BenchmarkCase]) -> list[BenchmarkCase]:
    return [case for case in cases if function is (case.recipe.function if case.recipe else case.run)]


def _can_lend(case: BenchmarkCase) -> bool:
    """Not one made of another tool's benchmark, whose `run` takes nothing that a user's function would."""
    is_adopted = str(getattr(case.run, "__module__", "")).startswith("steadybench.") and not case.recipe
    return case.timer is None and not is_adopted and case.supported_modes() != ("backward",)


def _calling_instead(case: BenchmarkCase, function: Function, name: str) -> BenchmarkCase:
    """Without the settings, such as a tile size, that only the case's own function takes."""
    if not case.recipe:
        return replace(case, name=name, run=function, backward=None)
    unused = {
        key for key in case.params[0] if case.recipe.is_setting(key) and not Parameters(function).takes(key)
    }

    def prepare(fixture: Any) -> Any:
        arguments, keywords = case.prepare(fixture)
        return arguments, {key: value for key, value in keywords.items() if key not in unused}

    def run(prepared: Any) -> Any:
        return function(*prepared[0], **prepared[1])

    run.__wrapped__ = function  # type: ignore[attr-defined]
    return replace(case, name=name, prepare=prepare if unused else case.prepare, run=run)
