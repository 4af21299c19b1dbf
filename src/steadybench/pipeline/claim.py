"""One run, or one prune, at a time in a results folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import unwritable


class Busy(BenchmarkError):
    """Another process has the folder."""


@contextmanager
def claimed(results: Path) -> Iterator[None]:
    """Snakemake takes its own lock only after planning has written. This one ends with its process."""
    path = results / "work" / "run.lock"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise unwritable(path, error) from error
    with file:
        with suppress(OSError):  # a file system without locks leaves it to Snakemake's
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy(
                    f"another run is using {results}. Wait for it to end; it needs no --unlock."
                ) from None
        yield
