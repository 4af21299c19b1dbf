"""From an exception to a point's status."""

import traceback
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.files.bundle import PACKAGE
from steadybench.measure.memory import is_out_of_memory
from steadybench.measure.parent import Unforkable

MAX_NOTE_CHARS = 1000
UNFORKABLE = "unforkable"  # no row gets it: the runner starts a fresh process instead


def outcome_of(error: BaseException) -> dict[str, Any]:
    """The `status`, `notes` and `retry` of a point that raised `error`."""
    if isinstance(error, SkipCase):
        return {"status": "skipped", "notes": f"SkipCase: {error}", "retry": error.transient}
    if isinstance(error, Unforkable):
        return {"status": UNFORKABLE, "notes": str(error), "retry": True}
    status = "wrong" if isinstance(error, WrongOutput) else "oom" if is_out_of_memory(error) else "error"
    notes = " ".join(str(error).split())[:MAX_NOTE_CHARS]
    if not isinstance(error, BenchmarkError | WrongOutput):
        notes = f"{type(error).__name__}: {notes}{_users_line(error)}"
    return {"status": status, "notes": notes, "retry": False}


def _users_line(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and not path.is_relative_to(PACKAGE) and "/lib/python" not in frame.filename:
            return f" ({path.name}, line {frame.lineno})"
    return ""
