"""A benchmark of another tool as it is listed, before any of its set-up has run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase, Params


@dataclass(frozen=True)
class Adopted(BenchmarkCase):
    """One point as it is listed. What is timed comes from `within`."""

    columns: Mapping[str, Any] = field(default_factory=dict)


def listed(
    name: str,
    group: str,
    params: Params,
    within: Callable[[bool], AbstractContextManager[BenchmarkCase]],
    **columns: Any,
) -> Adopted:
    def refuse(_: Any) -> NoReturn:
        raise BenchmarkError(f"{name} can only be timed as a point of its file. Give steadybench the file.")

    return Adopted(
        name, group, (params,), refuse, refuse, refuse, modes=("hot_op",), within=within, columns=columns
    )
