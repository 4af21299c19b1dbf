"""A handle on one worker process."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import launch_command
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.family import Family
from steadybench.measure.forks import Child, Parents
from steadybench.measure.logs import Output
from steadybench.measure.memory import is_out_of_memory, kernel_oom_kills
from steadybench.measure.outcome import CLOSED_PIPE
from steadybench.measure.suite import Subject
from steadybench.records.sound import text

POLL_S = 1.0  # a worker's own child can keep the pipe open after the worker has died
MAX_REPLY_BYTES = 1 << 27
GARBLED = (
    "the worker's reply was garbled: the case wrote to a file descriptor that it did not open, or forked"
)
# A worker may run an earlier revision of steadybench. It is not sent these fields, which it may not know,
_SUPERVISORS_FIELDS = (
    "code",
    "configs",
    "warmup",
    "repeats",
    "method",
    "forked",
    "pacing",
    "home",
    "products",
)
# nor these on a CPU. On an accelerator they keep out a revision whose times there mean something else,
_ACCELERATOR_FIELDS = ("cold_l2", "energy")
# and this key of `Subject.source` maps requests to the names that they had there.
MOVED_REQUESTS = "moved_requests"
# Further keys of `Subject.source`: variables that its worker lacks, a number of threads in place of the device's,
# and installed modules for a warm parent to import.
UNSET, THREADS, WARM = "unset_variables", "own_threads", "warm_modules"
WORKER = "steadybench.measure.worker"
BETWEEN = "steadybench.measure.between"  # spelt, since importing either would cost each job NumPy's start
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


def how_it_ended(code: int) -> str:
    """Given an exit code, which is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
    return f"died of {name} ({signal.strsignal(-code) or 'unknown'})"


def _forked(
    parents: Parents, subject: Subject, bound: dict[str, str], files: Sequence[int], timeout_s: float
) -> Child | None:
    """The search path is set in the child, so that two revisions of a project can have one parent."""
    variables = dict(subject.environment)
    search_path = variables.pop("PYTHONPATH", None)
    modules = sorted({module for name in subject.libraries for module in _WARM_MODULES.get(name.lower(), ())})
    modules += subject.source.get(WARM, ())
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
        bound = {name: value for name, value in bound.items() if name not in subject.source.get(UNSET, ())}
        device = replace(device, threads=subject.source.get(THREADS, device.threads))
        self.timeout_s = timeout_s
        self._oom_kills = kernel_oom_kills()
        self._files = contextlib.ExitStack()
        self._output = self._files.enter_context(contextlib.closing(Output(log)))
        self._ids = itertools.count(1)
        self._repeats_ids = False  # a worker of an earlier revision never does
        their_input, requests = os.pipe()
        self._replies, their_output = os.pipe()
        self._requests = requests
        self._files.callback(os.close, requests)
        self._files.callback(os.close, self._replies)
        command = launch_command(WORKER, subject.python)
        try:
            files = (self._output.fileno(), self._output.fileno(), their_input, their_output)
            child = parents and _forked(parents, subject, bound, files, timeout_s)
            self.process: Child | subprocess.Popen[bytes] = child or subprocess.Popen(
                [*command, str(their_input), str(their_output)],
                stdin=subprocess.DEVNULL,
                stdout=self._output.fileno(),
                stderr=self._output.fileno(),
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
        self._family = Family(self.process.pid)
        self._moved = subject.source.get(MOVED_REQUESTS, {})
        sent = {
            name: value
            for name, value in asdict(replace(subject, needs=None, pacing=None)).items()
            if name not in _SUPERVISORS_FIELDS and (device.kind != "cpu" or name not in _ACCELERATOR_FIELDS)
        }
        try:
            self._send(
                {"subject": sent, "device": asdict(device), "scratch": scratch and str(scratch), "cold": cold}
            )
        except BaseException:
            self.__exit__()
            raise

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
        number = next(self._ids)
        if select.select([self._replies], [], [], 0)[0] and os.read(self._replies, 1):  # nothing was asked
            raise self._garbled()
        self._send({"id": number, "function": self._moved.get(name, name), "arguments": arguments})
        try:
            reply = json.loads(self._read_line())
            self._repeats_ids |= "id" in reply
            if self._repeats_ids and reply["id"] != number:
                raise self._garbled()
            if "failure" in reply:
                raise WorkerFailure(**reply["failure"])
            return reply["value"]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._garbled() from error

    def _garbled(self) -> WorkerFailure:
        """No later reply could be trusted either."""
        self._kill()
        return WorkerFailure("crashed", GARBLED)

    def _send(self, message: dict[str, Any]) -> None:
        # If the worker is dead, the read that follows says why.
        with contextlib.suppress(BrokenPipeError), open(self._requests, "w", closefd=False) as pipe:
            pipe.write(json.dumps(message) + "\n")

    def _read_line(self) -> bytearray:
        deadline = time.monotonic() + self.timeout_s
        line = bytearray()
        while not line.endswith(b"\n"):
            left_s = deadline - time.monotonic()
            if select.select([self._replies], [], [], min(POLL_S, max(left_s, 0)))[0]:
                chunk = os.read(self._replies, 1 << 16)
                if not chunk:
                    raise self._death()
                line += chunk
                if not line.startswith(b"{") or len(line) > MAX_REPLY_BYTES:
                    raise self._garbled()
            elif not self.alive:
                raise self._death()
            if left_s <= 0 and not line.endswith(b"\n"):
                self._kill()
                raise WorkerFailure(
                    "timeout", f"no result within {self.timeout_s:g} s; raise `timeout_s` if it is slow"
                )
        return line

    def stop(self) -> None:
        """Ends it and all that it started, without waiting."""
        self._family.end(is_reaped=self.process.returncode is not None)

    def _kill(self) -> None:
        self.stop()
        self.process.wait()

    def _death(self) -> WorkerFailure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(POLL_S)
        lives_on = self.alive
        self._kill()
        code = self.process.wait()
        said = self._output.tail().partition("Fatal Python error")[0]
        last_words = text(said.strip().rpartition("\n")[2][-300:])
        if last_words == CLOSED_PIPE or (
            lives_on and code == -signal.SIGKILL and kernel_oom_kills() == self._oom_kills
        ):
            return WorkerFailure("crashed", f"{CLOSED_PIPE}, or replaced the worker's process")
        if code == -signal.SIGKILL and kernel_oom_kills() > self._oom_kills:
            return WorkerFailure("oom", "the kernel killed the worker for want of memory")
        status = "oom" if is_out_of_memory(RuntimeError(last_words)) else "crashed"
        return WorkerFailure(
            status,
            f"the worker {how_it_ended(code)}" + (f"; last output: {last_words}" if last_words else ""),
        )
