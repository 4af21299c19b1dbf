"""The exceptions that decide a row's status or a command's message, and warnings."""

import sys


class BenchmarkError(Exception):
    """Bad input. The message names the file, the cause and the fix, and is shown without a traceback."""


class SkipCase(Exception):
    """The point does not apply here. A `transient` reason, such as a missing compiler, is retried next run."""

    def __init__(self, reason: str = "skipped by the case", *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient


class WrongOutput(Exception):
    """The output failed its check, so the point gets no time."""


class TimedOut(BenchmarkError):
    """A case overran a limit of its own."""


class Unsupported(BenchmarkError):
    """A sound checkpoint that cannot be run as asked. Its rows are skipped, not failed."""


def warn(message: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)
