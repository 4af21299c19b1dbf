"""Runs a command that runs the user's code."""

import contextlib
import subprocess
from collections.abc import Mapping, Sequence

from steadybench.measure.family import Family
from steadybench.measure.logs import Output


def run_contained(
    command: Sequence[str], timeout_s: float, env: Mapping[str, str] | None = None
) -> tuple[int | None, str]:
    """Its exit code, or None if it ran out of time, and the end of its output. Nothing that it started is left."""
    with contextlib.closing(Output()) as output:
        file, code = output.fileno(), None
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=env, process_group=0
        )
        family = Family(process.pid)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = process.wait(timeout_s)
        finally:
            family.end(is_reaped=process.returncode is not None)
            process.wait()
        return code, output.tail()
