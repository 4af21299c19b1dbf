"""Which parameters a user's function takes, and which of them its code reads."""

import dis
import inspect
from collections import Counter
from collections.abc import Callable
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

_BY_KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def _loaded(instruction: dis.Instruction) -> tuple[str, ...]:
    """From Python 3.13, one instruction may name two variables."""
    if "LOAD_FAST" not in instruction.opname:
        return ()
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return names[1:] if instruction.opname.startswith("STORE") else names


class Parameters:
    """Where the signature or the code cannot be seen, every parameter counts as taken and as read."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._all = dict(inspect.signature(function).parameters)
            self.are_known = True
        except (TypeError, ValueError):
            self._all, self.are_known = {}, False
        is_plain = isinstance(function, FunctionType) and not hasattr(function, "__wrapped__")
        code = function.__code__ if is_plain else None
        self._code: CodeType | None = None if code and {"locals", "vars", "eval"} & {*code.co_names} else code
        self._instructions = list(dis.get_instructions(self._code)) if self._code else []
        self._loads = Counter(name for each in self._instructions for name in _loaded(each))
        self._positional = [each.name for each in self._all.values() if each.kind < each.VAR_POSITIONAL]

    def _rest(self, kind: Any) -> str | None:
        return next((each.name for each in self._all.values() if each.kind == kind), None)

    def _is_read(self, variable: str | None) -> bool:
        if variable is None:
            return not self.are_known
        return self._code is None or variable in self._loads or variable in self._code.co_cellvars

    def names(self, keyword: str) -> bool:
        return keyword in self._all and self._all[keyword].kind in _BY_KEYWORD

    def needs(self, keyword: str) -> bool:
        return self.names(keyword) and self._all[keyword].default is Parameter.empty

    def takes(self, keyword: str) -> bool:
        return self.names(keyword) or not self.are_known or self._rest(Parameter.VAR_KEYWORD) is not None

    def reads(self, keyword: str) -> bool:
        return self._is_read(keyword if self.names(keyword) else self._rest(Parameter.VAR_KEYWORD))

    def reads_place(self, place: int) -> bool:
        is_named = place < len(self._positional)
        return self._is_read(self._positional[place] if is_named else self._rest(Parameter.VAR_POSITIONAL))

    def is_filled(self, keyword: str, count: int) -> bool:
        """Whether that many positional arguments already give it."""
        return keyword in self._positional[:count]

    @property
    def are_all_ignored(self) -> bool:
        """As by a function that returns an answer which was worked out before."""
        return bool(self._code and self._all) and not any(map(self._is_read, self._all))

    @property
    def is_vacuous(self) -> bool:
        """Whether it returns a constant, such as None or True, that unrelated functions return too."""
        code = self._code
        if code is None or code.co_names or code.co_freevars or any(map(self._is_read, self._all)):
            return False
        return all(each in (None, 0, 1, "") for each in code.co_consts)

    def place(self, keyword: str) -> int | None:
        return self._positional.index(keyword) if keyword in self._positional else None

    def handed_on(self) -> dict[str, int | None]:
        """Each that is read only to be returned at the end of a tuple, with its place there.

        That is None after an unknown number of others, as in `(*make(n), tile)` and `make(n) + (tile,)`.
        """
        steps = list(self._instructions)
        if not steps or steps.pop().opname != "RETURN_VALUE":
            return {}
        last = steps.pop() if steps else None
        is_sum = bool(last and (last.opname, last.argrepr) == ("BINARY_OP", "+"))
        last = steps.pop() if is_sum else last
        if last is None or not (
            last.opname == "BUILD_TUPLE" or "LIST_TO_TUPLE" in last.opname + last.argrepr
        ):
            return {}
        is_counted, names = last.opname == "BUILD_TUPLE", list[str]()
        for step in (each for each in reversed(steps) if each.opname != "LIST_APPEND"):
            names += reversed(_loaded(step))
            if not _loaded(step) or step.is_jump_target:
                break
        return {
            name: last.argval - back if is_counted and not is_sum else None
            for back, name in enumerate(names[: last.argval] if is_counted else names, 1)
            if self._loads[name] == 1 and self.names(name)
        }
