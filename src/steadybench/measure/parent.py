"""A warm parent: imports libraries once, starts no back end, and forks a child for each connection. Linux only.

Starting Python and JAX takes longer than most measurements. A child still builds its own data, in memory that is
shifted by a random amount, so it stands for a fresh process.
"""

import contextlib
import ctypes
import functools
import gc
import json
import mmap
import os
import random
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from steadybench.measure.gpu_plugins import hide_from_cpu_worker

OWNER_POLL_S = 0.25
IDLE_S = 40.0  # without a child for this long, it ends
MAX_MESSAGE_BYTES = 1 << 17
MAX_FILES = 8
_padding: list[Any] = []
_inherited: dict[str, Any] = {}  # empty in a process that was not forked


class Unforkable(Exception):
    """The child would not run as a fresh process does."""


def is_running(pid: int) -> bool:
    with contextlib.suppress(OSError):  # on Linux: one that was killed is still there until its parent asks
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


def is_own(connection: socket.socket) -> bool:
    """Whether this user is at the other end. The socket has no file, and so no permissions."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return bool(struct.unpack("3i", peer)[1] == os.geteuid())


def require_sound_fork() -> None:
    """Code may set a variable or the path before it imports a library, which the parent has already done."""
    if not _inherited:
        return
    if _inherited["warmed"] and dict(os.environ) != _inherited["variables"]:
        raise Unforkable("it sets environment variables")
    if sys.path != _inherited["path"]:
        for name, origin in _inherited["origins"].items():
            if (found := PathFinder.find_spec(name)) and found.origin and found.origin != origin:
                raise Unforkable(f"it has its own {name}")
        _inherited["path"] = list(sys.path)


def _origins() -> dict[str, str | None]:
    specs = (getattr(module, "__spec__", None) for name, module in sys.modules.items() if "." not in name)
    origins = {spec.name: spec.origin for spec in specs if spec and spec.has_location}
    del origins["steadybench"]  # a fresh process gets this copy too, whatever the path
    return {"sitecustomize": None, **origins}


def _can_fork() -> bool:
    """A child has none of its parent's threads. OpenBLAS ends its own before a fork, so one is tried first."""
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _end(child: int) -> int:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _serve(listener: socket.socket, owner: int, can_fork: bool) -> tuple[dict[str, Any], list[int]] | None:
    """Returns in each child with its request and files, and in the parent with None when it is done.

    A child is reaped only when its client asks or leaves, so until then its id cannot pass to another process.
    """
    children: dict[socket.socket, int] = {}
    busy_at = time.monotonic()
    while is_running(owner) and (children or time.monotonic() - busy_at < IDLE_S):
        for ready in select.select([listener, *children], [], [], OWNER_POLL_S)[0]:
            busy_at = time.monotonic()
            if ready is not listener:
                code = _end(children.pop(ready))
                with ready, contextlib.suppress(OSError):
                    ready.recv(MAX_MESSAGE_BYTES)  # closing with it unread would lose the reply
                    ready.send(str(code).encode())
                continue
            connection = listener.accept()[0]
            message, files = b"", list[int]()
            with contextlib.suppress(OSError):
                if is_own(connection):
                    message, files, *_ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, MAX_FILES)
            child = os.fork() if message and can_fork else None
            if child == 0:
                for each in (listener, connection, *children):
                    each.close()
                return json.loads(message), files
            for file in files:
                os.close(file)
            if child is None:
                connection.close()
                continue
            children[connection] = child
            with contextlib.suppress(OSError):
                os.setpgid(child, child)
                connection.send(str(child).encode())
    for child in children.values():
        _end(child)
    return None


def _shifted(run: Callable[[], Any]) -> Any:
    """Calls `run` with the mapped memory, the heap, Python's pools and the stack each moved at random."""
    draw = random.SystemRandom().randrange
    _padding.append(mmap.mmap(-1, mmap.PAGESIZE * draw(1, 1024)))
    malloc = ctypes.CDLL(None).malloc
    for _ in range(draw(1, 16)):
        malloc(16 * draw(1, 4096))
    _padding.extend(bytes(size) for size in range(8, 480, 16) for _ in range(draw(64)))
    for _ in range(draw(16)):
        run = functools.partial(lambda inner: inner(), run)
    return run()


def _use_search_path(entries: str) -> None:
    def split(text: str) -> list[str]:
        return [os.path.abspath(entry) for entry in text.split(os.pathsep) if text]

    old = split(os.environ.get("PYTHONPATH", ""))
    sys.path[:] = dict.fromkeys([*split(entries), *(entry for entry in sys.path if entry not in old)])
    os.environ["PYTHONPATH"] = entries


def main() -> Any:
    """Arguments: the owner's process id, the module whose `main` the children run, and libraries to import."""
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    owner, module, *libraries = sys.argv[1:]
    hide_from_cpu_worker()
    try:
        for name in (module, *libraries):
            import_module(name)
        can_fork = _can_fork()
    except Exception:  # a fresh process will say what is wrong
        can_fork = False
    gc.collect()
    gc.freeze()
    inherited = {"warmed": libraries, "origins": _origins(), "path": list(sys.path)}
    if (served := _serve(listener, int(owner), can_fork)) is None:
        os._exit(0)
    request, (output, errors, *files) = served
    os.setpgid(0, 0)
    for given, standard in ((output, 1), (errors, 2)):
        os.dup2(given, standard)
        os.close(given)
    if request["search_path"] is not None:
        _use_search_path(request["search_path"])
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    _inherited.update(inherited, variables=dict(os.environ))
    sys.argv[1:] = map(str, files)
    return _shifted(sys.modules[module].main)
