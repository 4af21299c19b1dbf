"""Imports a file as its tool would. Nothing of either tool is loaded before a file needs it."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from steadybench.cases.adopted.kinds import ASV
from steadybench.cases.adopted.listed import Adopted
from steadybench.errors import BenchmarkError


def asv_cases_in(module: ModuleType) -> Iterator[Adopted]:
    from steadybench.cases.adopted.asv_cases import cases_in

    return cases_in(module)


def imported_for(tool: str, path: Path) -> tuple[ModuleType | None, Iterator[Adopted]]:
    """The file's module, and its points."""
    if tool == ASV:
        from steadybench.cases.adopted.asv_files import import_module

        module = import_module(path)
        return module, asv_cases_in(module)
    if missing := [name for name in ("pytest", "greenlet") if find_spec(name) is None]:
        raise BenchmarkError(
            f"its tests need {' and '.join(missing)}. Run `{sys.executable} -m pip install {' '.join(missing)}`."
        )
    from steadybench.cases.adopted.pytest_cases import cases_in
    from steadybench.cases.adopted.pytest_session import PytestSession

    session = PytestSession(path)
    return session.module, cases_in(session)
