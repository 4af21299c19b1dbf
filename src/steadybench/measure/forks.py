"""Starts warm parents, and asks them for children."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from steadybench.files.bundle import launch_command
from steadybench.files.hashing import digest
from steadybench.measure import parent

# Children of one parent share its hash seed and the addresses of its libraries, so parents take turns too.
RENEW_S = 12.0
RENEW_STARTS = 10  # or so many times what they took to start, if that is longer
POLL_S = 0.01
# Set this to start every worker as a process of its own.
OFF_VARIABLE = "STEADYBENCH_NO_FORK"


class Child:
    """A forked process that leads its own group, with what a worker's handle uses of `subprocess.Popen`."""

    def __init__(self, connection: socket.socket, pid: int) -> None:
        self._connection, self.pid = connection, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and not parent.is_running(self.pid):
            self.returncode = -signal.SIGKILL  # if it went with its parent
            with self._connection, contextlib.suppress(OSError, ValueError):
                self._connection.settimeout(None)
                self._connection.send(b"reap")
                self.returncode = int(self._connection.recv(32))
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        start, pause_s = time.monotonic(), POLL_S / 16
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - start > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(pause_s := min(2 * pause_s, POLL_S))
        return code


@dataclass
class Parents:
    """Processes that give the same `owner` and `family` share parents, which end soon after the owner does."""

    owner: int = field(default_factory=os.getpid)
    family: str = field(default_factory=lambda: uuid.uuid4().hex)
    clock: Callable[[], float] = time.monotonic
    _generation: int = 0
    _since: float | None = None
    _starting_s: float = 0.0
    _started: list[int] = field(default_factory=list)

    def renew_if_due(self) -> None:
        """Call it between crews, so that the sides of a pair have one parent."""
        if self._since is not None and self.clock() - self._since > max(
            RENEW_S, RENEW_STARTS * self._starting_s
        ):
            self.close()
            self._generation, self._since, self._starting_s = self._generation + 1, None, 0.0

    def close(self) -> None:
        """Those that other processes may be using are left to end when they are idle."""
        while self.owner == os.getpid() and self._started:
            os.kill(pid := self._started.pop(), signal.SIGKILL)
            os.waitpid(pid, 0)

    def fork(
        self,
        module: str,
        libraries: Sequence[str],
        environment: Mapping[str, str],
        files: Sequence[int],
        timeout_s: float,
        search_path: str | None = None,
        python: str | None = None,
    ) -> Child | None:
        """A child that runs `module`'s `main`, or None if a fresh process must.

        The first two `files` become its output and errors. The numbers of the others are its arguments.
        """
        if sys.platform != "linux" or os.environ.get(OFF_VARIABLE):
            return None
        command = [*launch_command(parent.__name__, python), str(self.owner), module, *libraries]
        name = digest([self.family, self._generation, command, dict(environment), os.getcwd()])
        connection, asked = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), self.clock()
        try:
            self._start_if_absent(f"\0steadybench-{name}", command, environment)
            connection.settimeout(timeout_s)
            connection.connect(f"\0steadybench-{name}")
            if not parent.is_own(connection):
                raise PermissionError
            request = {"search_path": search_path}
            socket.send_fds(connection, [json.dumps(request).encode()], files)
            child = Child(connection, int(connection.recv(32)))
        except (OSError, ValueError):  # it has threads, could not import a library, or has just ended
            connection.close()
            return None
        self._since = self.clock() if self._since is None else self._since
        self._starting_s = max(self._starting_s, self.clock() - asked)
        return child

    def _start_if_absent(self, address: str, command: list[str], environment: Mapping[str, str]) -> None:
        """The address is bound here, so that of two who ask at once only one starts a parent."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            try:
                listener.bind(address)
            except OSError:
                return
            listener.listen()
            silence = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
            actions = [(os.POSIX_SPAWN_DUP2, listener.fileno(), 0), *silence]
            self._started.append(
                os.posix_spawnp(command[0], command, environment, file_actions=actions, setsid=True)
            )
