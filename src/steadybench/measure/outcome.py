"""From an exception to a point's status."""

import traceback
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, TimedOut, WrongOutput
from steadybench.files.bundle import PACKAGE
from steadybench.measure.memory import is_out_of_memory
from steadybench.measure.parent import Unforkable
from steadybench.records.sound import text

MAX_NOTE_CHARS = 1000
MAX_READ_CHARS = 100_000
CLOSED_PIPE = "the case closed a file descriptor that it did not open"
UNFORKABLE = "unforkable"  # no row gets it: the runner starts a fresh process instead


def outcome_of(error: BaseException) -> dict[str, Any]:
    """The `status`, `notes` and `retry` of a point that raised `error`."""
    if isinstance(error, SkipCase):
        return {
            "status": "skipped",
            "notes": f"SkipCase: {text(error, MAX_NOTE_CHARS)}",
            "retry": bool(error.transient),
        }
    if isinstance(error, Unforkable):
        return {"status": UNFORKABLE, "notes": str(error), "retry": True}
    if isinstance(error, TimedOut):
        return {"status": "timeout", "notes": str(error), "retry": False}
    said = text(error, MAX_READ_CHARS)
    is_oom = isinstance(error, MemoryError) or is_out_of_memory(RuntimeError(said))
    status = "wrong" if isinstance(error, WrongOutput) else "oom" if is_oom else "error"
    notes = " ".join(said.split())[:MAX_NOTE_CHARS]
    if not isinstance(error, BenchmarkError | WrongOutput):
        notes = f"{type(error).__name__}: {notes}{text(_users_line(error))}"
    return {"status": status, "notes": notes, "retry": False}


def _users_line(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if path.is_file() and not path.is_relative_to(PACKAGE) and "/lib/python" not in frame.filename:
            return f" ({path.name}, line {frame.lineno})"
    return ""
