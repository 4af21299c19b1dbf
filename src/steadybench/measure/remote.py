"""A handle on one worker process."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import launch_command
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.forks import Child, Parents
from steadybench.measure.memory import is_out_of_memory, kernel_oom_kills
from steadybench.measure.suite import Subject

POLL_S = 1.0  # a worker's own child can keep the pipe open after the worker has died
TAIL_BYTES = 4000
# A worker may run an earlier revision of steadybench. It is not sent these fields, which it may not know,
_SUPERVISORS_FIELDS = ("code", "configs", "warmup", "repeats", "method", "forked", "pacing", "home")
# and this key of `Subject.source` maps requests to the names that they had there.
MOVED_REQUESTS = "moved_requests"
WORKER = "steadybench.measure.worker"
# What a warm parent imports for each library. None of these starts a back end or a pool of threads.
_WARM_MODULES = {
    "jax": ("jax", "jax.experimental.serialize_executable", "numpy.random"),
    "flax": ("flax.linen",),
    "torch": ("torch",),
    "transformers": ("torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
}


class WorkerFailure(Exception):
    def __init__(self, status: str, notes: str, retry: bool = False) -> None:
        super().__init__(notes)
        self.status, self.notes, self.retry = status, notes, retry


def _forked(
    parents: Parents, subject: Subject, bound: dict[str, str], files: Sequence[int], timeout_s: float
) -> Child | None:
    """The search path is set in the child, so that two revisions of a project can have one parent."""
    variables = dict(subject.environment)
    search_path = variables.pop("PYTHONPATH", None)
    modules = sorted({module for name in subject.libraries for module in _WARM_MODULES.get(name.lower(), ())})
    return parents.fork(
        WORKER, modules, bound | variables, files, timeout_s, search_path=search_path, python=subject.python
    )


class Worker:
    """Use as a context manager. The worker's own output goes to `log`, a binary file open for appending."""

    def __init__(
        self,
        subject: Subject,
        device: Device,
        timeout_s: float,
        log: IO[bytes] | None = None,
        parents: Parents | None = None,
        scratch: Path | None = None,
        cold: bool = True,
    ) -> None:
        """With `parents` it is forked, if that is safe. `scratch` and `cold` become its `Scratch`."""
        bound = bound_environment(device, os.environ)
        self.timeout_s = timeout_s
        self._oom_kills = kernel_oom_kills()
        self._files = contextlib.ExitStack()
        self._log = log or self._files.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._log_start = os.fstat(self._log.fileno()).st_size
        their_input, requests = os.pipe()
        self._replies, their_output = os.pipe()
        self._requests = requests
        self._files.callback(os.close, requests)
        self._files.callback(os.close, self._replies)
        command = launch_command(WORKER, subject.python)
        try:
            files = (self._log.fileno(), self._log.fileno(), their_input, their_output)
            child = parents and _forked(parents, subject, bound, files, timeout_s)
            self.process: Child | subprocess.Popen[bytes] = child or subprocess.Popen(
                [*command, str(their_input), str(their_output)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(their_input, their_output),
                env=bound | dict(subject.environment),
                process_group=0,
            )
        except OSError as error:
            self._files.close()
            raise BenchmarkError(
                f"{command[0]}: cannot be started ({error.strerror}). Check the path."
            ) from error
        finally:
            os.close(their_input)
            os.close(their_output)
        self._moved = subject.source.get(MOVED_REQUESTS, {})
        sent = {
            name: value
            for name, value in asdict(replace(subject, needs=None, pacing=None)).items()
            if name not in _SUPERVISORS_FIELDS
        }
        self._send(
            {"subject": sent, "device": asdict(device), "scratch": scratch and str(scratch), "cold": cold}
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()
        self._files.close()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def call(self, function: str, **arguments: Any) -> Any:
        """The value of `function(session, **arguments)` in the worker, or WorkerFailure.

        `function` is "module:name", or a bare name from `steadybench.measure.worker`.
        """
        name = function if ":" in function else f"{WORKER}:{function}"
        self._send({"function": self._moved.get(name, name), "arguments": arguments})
        reply = json.loads(self._read_line())
        if "failure" in reply:
            raise WorkerFailure(**reply["failure"])
        return reply["value"]

    def _send(self, message: dict[str, Any]) -> None:
        # If the worker is dead, the read that follows says why.
        with contextlib.suppress(BrokenPipeError), open(self._requests, "w", closefd=False) as pipe:
            pipe.write(json.dumps(message) + "\n")

    def _read_line(self) -> bytes:
        deadline = time.monotonic() + self.timeout_s
        line = b""
        while not line.endswith(b"\n"):
            left_s = deadline - time.monotonic()
            if select.select([self._replies], [], [], min(POLL_S, max(left_s, 0)))[0]:
                chunk = os.read(self._replies, 1 << 16)
                if not chunk:
                    raise self._death()
                line += chunk
            elif not self.alive:
                raise self._death()
            elif left_s <= 0:
                self._kill()
                raise WorkerFailure(
                    "timeout", f"no result within {self.timeout_s:g} s; raise `timeout_s` if it is slow"
                )
        return line

    def stop(self) -> None:
        """Ends it and all that it started, without waiting."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def _kill(self) -> None:
        self.stop()
        self.process.wait()

    def _death(self) -> WorkerFailure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(POLL_S)
        self._kill()
        code = self.process.wait()
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), TAIL_BYTES, max(self._log_start, size - TAIL_BYTES)).decode(
            errors="replace"
        )
        last_words = tail.partition("Fatal Python error")[0].strip().rpartition("\n")[2][-300:]
        if code == -signal.SIGKILL and kernel_oom_kills() > self._oom_kills:
            return WorkerFailure("oom", "the kernel killed the worker for want of memory")
        how = (
            f"exited with code {code}"
            if code >= 0
            else f"died of {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        )
        status = "oom" if is_out_of_memory(RuntimeError(last_words)) else "crashed"
        return WorkerFailure(
            status, f"the worker {how}" + (f"; last output: {last_words}" if last_words else "")
        )
