"""What a check found, and a way to wait for a check that may never end."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

OK, WARNING, FAILED, UNCHECKED = "ok", "warning", "failed", "unchecked"
Value = TypeVar("Value")


@dataclass(frozen=True)
class Finding:
    check: str
    status: str
    found: str
    fix: str = ""
    device: str | None = None  # None: the machine as a whole


class Background(Generic[Value]):
    """Starts at once. Unlike a pool's thread, one that hangs does not keep the process from ending."""

    def __init__(self, work: Callable[[], Value]) -> None:
        self._future: Future[Value] = Future()
        threading.Thread(target=self._run, args=[work], daemon=True).start()

    def _run(self, work: Callable[[], Value]) -> None:
        try:
            self._future.set_result(work())
        except BaseException as error:
            self._future.set_exception(error)

    def result(self, deadline: float) -> Value:
        """Raises TimeoutError at `deadline`, by the monotonic clock."""
        return self._future.result(max(0.0, deadline - time.monotonic()))
