"""Whether a test asserts anything once its benchmarked call has begun, which is what makes its point `checked`."""

import ast
import sys
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from steadybench.cases.adopted.kinds import parsed
from steadybench.files.bundle import is_local


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def _condition(node: ast.AST) -> ast.expr | None:
    """What decides, if this node is an assertion."""
    if isinstance(node, ast.Assert):
        return node.test if __debug__ else None
    if isinstance(node, ast.If):
        body = (each for statement in node.body for each in ast.walk(statement))
        return (
            node.test
            if any(isinstance(each, ast.Raise) or _called(each) == "fail" for each in body)
            else None
        )
    is_named = "assert" in _called(node).lower() or _called(node) == "fail"
    return node if isinstance(node, ast.Call) and is_named else None


@cache
def _asserting_lines(file: str) -> frozenset[int]:
    """Of the user's own files. An assertion on `benchmark.stats` is about time, not about the result."""
    tree = parsed(Path(file)) if is_local(Path(file)) else None
    return frozenset(
        line
        for condition in filter(None, map(_condition, ast.walk(tree) if tree else ()))
        if not any(getattr(each, "attr", None) == "stats" for each in ast.walk(condition))
        for line in range(condition.lineno, (condition.end_lineno or condition.lineno) + 1)
    )


class Assertions:
    """Follows the rest of a test line by line, helpers included, until it meets one."""

    def __init__(self, function: Any, file: str) -> None:
        code = getattr(function, "__code__", None)
        own = {line for *_, line in code.co_lines()} if code and code.co_filename == file else set()
        self.found = bool(own & _asserting_lines(file))
        self._tracer = sys.gettrace()

    def start(self) -> None:
        frame: FrameType | None = sys._getframe()
        while frame and not self.found:
            frame.f_trace = self._on_event(frame, "line", None)
            frame = frame.f_back
        if not self.found:
            sys.settrace(self._on_event)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        lines = _asserting_lines(frame.f_code.co_filename)
        if event == "line" and frame.f_lineno in lines:
            self.found = True
            self.stop()
        return self._on_event if lines and not self.found else None

    def stop(self) -> None:
        sys.settrace(self._tracer)
