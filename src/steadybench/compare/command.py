"""A shell command as a case. Each run has a shell of its own, which has started and waits when the clock starts."""

import contextlib
import ctypes
import hashlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import IO

from steadybench.errors import BenchmarkError
from steadybench.measure.case import DOUBTS, LESS_WORK, BenchmarkCase, Sampling
from steadybench.measure.devices import Device
from steadybench.measure.remote import how_it_ended
from steadybench.measure.sampler import Refreshed
from steadybench.measure.suite import Point, Subject

STRINGS_ARE_CODE = True
SHELL = "/bin/sh"
# Tells its process id, and goes on when its input closes. On the command's own line, so that line numbers hold.
GATE = "echo $$; read -r steadybench_go; exec </dev/null; "
PR_SET_CHILD_SUBREAPER = 36
CHUNK_BYTES, KEPT_BYTES = 1 << 16, 1 << 12
END_S = 1.0  # a child in the background can keep a pipe open after the command has ended


class _Drain(threading.Thread):
    """Reads a pipe to its end. With /dev/null in its place, programs such as grep would skip their work."""

    def __init__(self, pipe: IO[bytes], hashed: bool = False) -> None:
        super().__init__(daemon=True)
        self._pipe, self._hash = pipe, hashlib.sha256() if hashed else None
        self.size, self.tail = 0, b""
        self.start()

    def run(self) -> None:
        with self._pipe:
            while chunk := self._pipe.read(CHUNK_BYTES):
                self.size, self.tail = self.size + len(chunk), (self.tail + chunk[-KEPT_BYTES:])[-KEPT_BYTES:]
                if self._hash:
                    self._hash.update(chunk)

    def text(self) -> str:
        """All of it, or what stands for it if it is long and hashed."""
        self.join(END_S)
        if self._hash and self.size > KEPT_BYTES:
            return f"{self.size:020} {self._hash.hexdigest()}"
        return self.tail.decode(errors="backslashreplace")


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[bool]:
    """Whether this process can: only on Linux."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    adopts = prctl is not None and prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield adopts
    finally:
        if prctl and adopts:
            prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


@dataclass
class _Command:
    text: str
    environment: Mapping[str, str]
    before: "_Command | None" = None
    what: str = "the command"
    peak_bytes: int | None = None  # of its largest process in the first run
    complaint: str = ""  # the last words on its standard error in that run

    def first_run(self) -> str:
        """A child's peak memory starts at its parent's. So a small shell starts this one's, and is then removed."""
        with _adopting_orphans() as adopts:
            return self.run(is_first=True, adopted=adopts)[1].text()

    def doubts(self) -> dict[str, str]:
        """A shell gives the status of a line's last program alone, so one before it can fail and save time."""
        if not (self.complaint and re.search("[|;\n]", self.text.strip())):
            return {}
        return {DOUBTS: LESS_WORK, "note": f"a part of the command may have failed: {self.complaint}"}

    def time(self, runs: int) -> float:
        start = perf_counter()
        seconds = sum(self.run()[0] for _ in range(runs))
        return Refreshed(seconds, perf_counter() - start)

    def run(self, is_first: bool = False, adopted: bool = False) -> tuple[float, _Drain]:
        if self.before:
            self.before.run()
        script, pipe = GATE + self.text, subprocess.PIPE
        command = [SHELL, "-c", *[f'{SHELL} -c "$0"; exit $?'] * adopted, script]
        shell = subprocess.Popen(
            command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=self.environment
        )
        assert shell.stdin and shell.stdout and shell.stderr
        errors = _Drain(shell.stderr)
        pid = shell.stdout.readline()  # empty after a syntax error
        output = _Drain(shell.stdout, hashed=is_first)
        if adopted and pid:
            shell.kill()
            shell.wait()
        start = perf_counter()
        shell.stdin.close()
        if adopted and pid:
            _, status, usage = os.wait4(int(pid), 0)
            code, self.peak_bytes = os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024
        else:
            code = shell.wait()
        seconds = perf_counter() - start
        said = errors.text().strip() if code or is_first else ""
        last_words = said.rpartition("\n")[2][-300:]
        if is_first:
            self.complaint = last_words
        if code:
            print(said, file=sys.stderr)  # for --log
            raise BenchmarkError(f"{self.what} {how_it_ended(code)}" + f": {last_words}" * bool(last_words))
        return seconds, output


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    environment, prepare = subject.source["environment"], subject.identity["prepare"]
    before = _Command(prepare, environment, what="--prepare") if prepare else None
    command = _Command(subject.identity["command"], environment, before)
    return lambda point: BenchmarkCase(
        name=point.case,
        group=subject.suite,
        params=({},),
        setup=lambda _: None,
        prepare=lambda _: None,
        run=lambda _: command.first_run(),
        modes=("hot_op",),
        timer=lambda _: command.time,
        sampling=Sampling(warmup=0, calls_per_sample=1),
        compared=lambda params, fixture, prepared, output: output,
        details=lambda *_: command.doubts(),
        peak_bytes=lambda: command.peak_bytes,
    )
