"""What a job's workers share with those before them: warm parents, and a folder for compiled programs."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from steadybench.measure.forks import Parents
from steadybench.runner.job import Job

MAX_SCRATCH_BYTES = 1 << 30  # between jobs


def _trim(folder: Path) -> None:
    """The largest go first: they are prefilled caches, and the small ones are programs, which save more time."""
    with contextlib.suppress(OSError):  # another job is at it
        sizes = sorted((path.stat().st_size, path) for path in folder.rglob("*") if path.is_file())
        total = sum(size for size, _ in sizes)
        while total > MAX_SCRATCH_BYTES:
            size, path = sizes.pop()
            path.unlink()
            total -= size


@contextlib.contextmanager
def shared_for_now() -> Iterator[tuple[Parents, Path]]:
    """They last for this block alone."""
    with (
        tempfile.TemporaryDirectory(prefix="steadybench-", ignore_cleanup_errors=True) as folder,
        contextlib.closing(Parents()) as parents,
    ):
        yield parents, Path(folder)


@contextlib.contextmanager
def shared_by(job: Job, results: Path, owner: int | None) -> Iterator[tuple[Parents, Path]]:
    """Without an `owner`, they last for this job alone. Each round has its own parents, and so its own layout."""
    with contextlib.ExitStack() as stack:
        if owner is None:
            parents, folder = stack.enter_context(shared_for_now())
        else:
            parents = Parents(owner, f"{job.run.id}-{job.round}")
            folder = (results / "work" / "scratch" / job.run.id).absolute()
            stack.callback(_trim, folder)
            stack.callback(parents.close)
        yield parents, folder
