"""What a function is called in a profile, and whether it is the user's, a library's or the harness's."""

import cProfile
import functools
import re
import sysconfig
from pathlib import Path
from types import CodeType

from steadybench.files.bundle import PACKAGE, is_local
from steadybench.traces.stacks import FUNCTION, LIBRARY, Frame

_HARNESS = (PACKAGE / "measure", PACKAGE / "plugin")
_NAMELESS = re.compile(r"(\.<locals>)?\.<\w+>")  # a lambda or comprehension is part of the function around it


@functools.cache
def _origin(file: str) -> tuple[str, str] | None:
    """The kind of a file's functions, and the package that their names start with. None for the harness."""
    if file.startswith("<"):  # frozen, or made by `exec`
        return LIBRARY, ""
    if file == cProfile.__file__:
        return None
    path = Path(file).resolve()
    if path.is_relative_to(PACKAGE):
        return None if any(map(path.is_relative_to, _HARNESS)) else (LIBRARY, PACKAGE.name)
    if is_local(path):
        return FUNCTION, ""
    roots = (folder for folder in path.parents if folder.name in ("site-packages", "dist-packages"))
    root = next(roots, Path(sysconfig.get_path("stdlib")).resolve())
    return LIBRARY, Path(path.relative_to(root).parts[0]).stem if path.is_relative_to(root) else path.stem


class Frames:
    """In a user's case, all of steadybench is harness. In a suite's own, its other code is what is timed."""

    def __init__(self, is_users: bool) -> None:
        self._is_users = is_users
        self._known: dict[tuple[str, str], Frame | None] = {}

    def named(self, file: str, name: str, line: int) -> Frame | None:
        plain = _NAMELESS.sub("", name).replace(".<locals>", "")
        if (file, plain) not in self._known:
            self._known[file, plain] = self._made(file, plain, line)
        return self._known[file, plain]

    def _made(self, file: str, name: str, line: int) -> Frame | None:
        if (origin := _origin(file)) is None or (origin[1] == PACKAGE.name and self._is_users):
            return None
        kind, package = origin
        return Frame(kind, f"{package}.{name}" if package not in ("", PACKAGE.name) else name, file, line)

    def of(self, code: CodeType | str) -> Frame | None:
        """cProfile gives a C function as text."""
        return (
            None
            if isinstance(code, str)
            else self.named(code.co_filename, code.co_qualname, code.co_firstlineno)
        )

    def in_trace(self, code: CodeType) -> Frame | None:
        """A framework's own Python would bury its operations."""
        frame = self.of(code)
        is_ours = _origin(code.co_filename) == (LIBRARY, PACKAGE.name) and "<" not in code.co_name
        return frame if frame and (frame.kind == FUNCTION or is_ours) else None
