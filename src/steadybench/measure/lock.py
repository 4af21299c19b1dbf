"""One lock for the machine: a timed job holds it alone, and other jobs share it."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from steadybench.errors import BenchmarkError

_ALLOCATION_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_JOB_SPOOL_DIR")


def allocation() -> str | None:
    """The scheduler's name for the job that this process runs in, if any."""
    return next(
        (os.path.basename(os.environ[name]) for name in _ALLOCATION_VARIABLES if os.environ.get(name)), None
    )


def lock_path() -> str:
    """Not under $TMPDIR, which differs between users. A scheduler's allocation is a machine of its own."""
    suffix = f"-{allocation()}" if allocation() else ""
    return os.environ.get("STEADYBENCH_LOCK") or f"/tmp/steadybench{suffix}.lock"


def _open(path: str) -> int:
    """For writing where that is allowed, as NFS gives an exclusive lock on no other terms. Nothing is written."""
    # Linux refuses O_CREAT on another user's file in /tmp, so create only if it is not there.
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
        return descriptor
    with suppress(OSError):
        return os.open(path, os.O_RDWR)
    return os.open(path, os.O_RDONLY)


def _take(descriptor: int, kind: int) -> None:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        print("Waiting for another steadybench job on this machine.", file=sys.stderr, flush=True)
        fcntl.flock(descriptor, kind)


def _refusal(path: str, verb: str, error: OSError) -> BenchmarkError:
    return BenchmarkError(
        f"{path}: cannot {verb} the machine's lock ({error.strerror}). Set STEADYBENCH_LOCK to a local path."
    )


@contextmanager
def machine_lock(timed: bool) -> Iterator[None]:
    path = lock_path()
    try:
        descriptor = _open(path)
    except OSError as error:
        raise _refusal(path, "open", error) from error
    try:
        try:
            _take(descriptor, fcntl.LOCK_EX if timed else fcntl.LOCK_SH)
        except OSError as error:  # a file system without locks, or another user's file on NFS
            raise _refusal(path, "take", error) from error
        yield
    finally:
        os.close(descriptor)
