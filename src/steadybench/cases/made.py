"""Points that a file does not list: those with the config's values, and references that are timed.

The planner says how to make each from one of the file's own, and the worker does so.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from steadybench.cases.function import reference_case
from steadybench.cases.loading import UserPoint, _label
from steadybench.files.hashing import digest
from steadybench.measure.suite import Json

MADE = "made"  # the key of `Subject.source` that holds the instructions, by `point_id`


def point_id(case: str, label: Json) -> str:
    return digest([case, label])


def instructions(case: str, base: Json, changes: Json, of_reference: bool = False) -> Json:
    return {"base": point_id(case, base), "changes": changes, "reference": of_reference}


def tuples(value: Any) -> Any:
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def make(name: str, base: UserPoint, how: Json, entries: Iterable[UserPoint]) -> UserPoint:
    own, params = [each for each in entries if each.case is base.case], dict(base.params)
    for key, value in how["changes"].items():
        in_file = [each.params[key] for each in own if key in each.params]
        value = tuples(value) if any(isinstance(each, tuple) for each in in_file) else value
        # The config can only name an object, such as a dtype.
        params[key] = next((each for each in in_file if repr(_label(each)) == repr(_label(value))), value)
    case = replace(reference_case(base.case, params), name=name) if how["reference"] else base.case
    return replace(base, case=case, params=params)
