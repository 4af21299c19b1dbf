"""What every run needs of this machine: a folder to write in, and the lock."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from steadybench.doctor.findings import FAILED, OK, WARNING, Background, Finding
from steadybench.errors import BenchmarkError
from steadybench.measure.lock import lock_path, machine_lock
from steadybench.pipeline import RESULTS


def check_folder() -> Finding:
    """Without making it."""
    try:
        tempfile.TemporaryFile(dir=RESULTS if os.path.lexists(RESULTS) else ".").close()
    except OSError as error:
        fix = "Run in a folder that you may write to, and in which `results` is a folder or absent."
        return Finding("folder", FAILED, f"{RESULTS}/ cannot be written ({error.strerror})", fix)
    return Finding("folder", OK, f"{RESULTS}/ can be written")


@contextmanager
def held_lock(deadline: float) -> Iterator[Finding]:
    """Holds the machine's lock if it can be had by then. A warning means that a job has it."""
    taken: Future[None] = Future()
    released = threading.Event()

    def hold() -> None:
        try:
            with machine_lock(timed=True):
                taken.set_result(None)
                released.wait()
        except BenchmarkError as error:
            taken.set_exception(error)

    holder = Background(hold)
    try:
        taken.result(max(0.5, deadline - time.monotonic()))
        finding = Finding("lock", OK, f"{lock_path()} is free")
    except TimeoutError:
        fix = "A run would wait for it. Check again when that job has ended."
        finding = Finding("lock", WARNING, f"another steadybench job holds {lock_path()}", fix)
    except BenchmarkError as error:
        found, _, fix = str(error).rpartition(". ")
        finding = Finding("lock", FAILED, found, fix)
    try:
        yield finding
    finally:
        released.set()
        if finding.status == OK:
            holder.result(time.monotonic() + 5)
