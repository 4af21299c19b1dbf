"""Settings of the whole process, which one case could leave changed for the next."""

import contextlib
import gc
import os
import sys
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from steadybench.measure.environment import changes_speed
from steadybench.measure.taps import Tap, is_called_by_user, tapped
from steadybench.measure.threads import threads_of

THREADS = "threads"  # stands for the device's number
LOOK_S = 0.02  # at threads and processes that a case has left
BUSY_SHARE = 0.05  # of a core


@dataclass(frozen=True)
class _Setting:
    """Both functions get the module first."""

    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]
    default: Any = None  # what it is put back to if its module was first imported by a point


def _pair(module: str, reader: str, writer: str, default: Any = None) -> _Setting:
    return _Setting(
        module, lambda it: attrgetter(reader)(it)(), lambda it, value: attrgetter(writer)(it)(value), default
    )


def _flag(module: str, name: str, default: Any) -> _Setting:
    return _Setting(module, attrgetter(name), lambda it, value: setattr(it, name, value), default)


def _jax(name: str, default: Any) -> _Setting:
    return _Setting(
        "jax", attrgetter(f"config.{name}"), lambda jax, value: jax.config.update(name, value), default
    )


def _pool(api: str) -> _Setting:
    def read(it: Any) -> int:
        return min(pool["num_threads"] for pool in it.threadpool_info() if pool["user_api"] == api)

    return _Setting("threadpoolctl", read, lambda it, count: it.threadpool_limits(count, api), THREADS)


def _set_affinity(_: Any, cores: set[int]) -> None:
    for thread in threads_of(os.getpid()):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread.id, cores)


_SMALLEST = 5e-324
_SETTINGS = {
    "cores": _Setting("os", lambda _: os.sched_getaffinity(0), _set_affinity),
    "folder": _pair("os", "getcwd", "chdir"),
    "collector": _Setting("gc", lambda _: gc.isenabled(), lambda _, on: gc.enable() if on else gc.disable()),
    "thresholds": _Setting("gc", lambda _: gc.get_threshold(), lambda _, values: gc.set_threshold(*values)),
    "switch interval": _pair("sys", "getswitchinterval", "setswitchinterval"),
    "recursion limit": _pair("sys", "getrecursionlimit", "setrecursionlimit"),
    "tracer": _pair("sys", "gettrace", "settrace"),
    "profiler": _pair("sys", "getprofile", "setprofile"),
    "tracemalloc": _Setting(
        "sys", lambda _: tracemalloc.is_tracing(), lambda _, on: None if on else tracemalloc.stop()
    ),
    "NumPy's errors": _Setting("numpy", lambda np: np.geterr(), lambda np, values: np.seterr(**values)),
    "NumPy's buffer": _pair("numpy", "getbufsize", "setbufsize"),
    "logging": _Setting(
        "logging", attrgetter("root.manager.disable"), lambda it, level: it.disable(level), 0
    ),
    "torch": _pair("torch", "get_num_threads", "set_num_threads", THREADS),
    "BLAS": _pool("blas"),
    "OpenMP": _pool("openmp"),
    "MKL": _pair("mkl", "get_max_threads", "set_num_threads", THREADS),
    "OpenCV": _pair("cv2", "getNumThreads", "setNumThreads", -1),
    "torch's dtype": _Setting(
        "torch",
        lambda torch: str(torch.get_default_dtype()),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name.removeprefix("torch."))),
        "torch.float32",
    ),
    "torch's device": _Setting(
        "torch",
        lambda torch: str(torch.get_default_device()),
        lambda torch, name: torch.set_default_device(None if name == "cpu" else name),
        "cpu",
    ),
    "gradients": _pair("torch", "is_grad_enabled", "set_grad_enabled", True),
    **{
        f"autocast on {kind}": _Setting(
            "torch",
            lambda torch, kind=kind: torch.is_autocast_enabled(kind),  # type: ignore[misc]
            lambda torch, on, kind=kind: torch.set_autocast_enabled(kind, on),  # type: ignore[misc]
            False,
        )
        for kind in ("cpu", "cuda")
    },
    "anomalies": _pair("torch", "is_anomaly_enabled", "set_anomaly_enabled", False),
    "determinism": _pair(
        "torch", "are_deterministic_algorithms_enabled", "use_deterministic_algorithms", False
    ),
    "precision": _pair("torch", "get_float32_matmul_precision", "set_float32_matmul_precision", "highest"),
    "denormals": _Setting(
        "torch", lambda _: not _SMALLEST * 1.0, lambda torch, on: torch.set_flush_denormal(on), False
    ),
    "oneDNN": _flag("torch.backends.mkldnn", "enabled", True),
    **{
        f"cuDNN's {name}": _flag("torch.backends.cudnn", name, default)
        for name, default in {"enabled": True, "benchmark": False, "deterministic": False}.items()
    },
    **{name: _jax(name, False) for name in ("jax_enable_x64", "jax_disable_jit", "jax_debug_nans")},
    "jax_default_matmul_precision": _jax("jax_default_matmul_precision", None),
}
# What these do cannot be taken back.
_FOR_GOOD = (
    ("os", "nice"),
    ("os", "setpriority"),
    ("resource", "setrlimit"),
    ("torch", "set_num_interop_threads"),
    ("numba", "set_num_threads"),
)
# Libraries' options, which are too many to read after each point: a module, a class, and its setter.
_OPTIONS = (
    ("torch.utils._config_module", "ConfigModule", "__setattr__"),
    ("torch.utils._config_module", "SubConfigProxy", "__setattr__"),
    ("jax._src.config", "Config", "update"),
)


def _values() -> dict[str, Any]:
    found = {}
    for name, setting in _SETTINGS.items():
        if module := sys.modules.get(setting.module):
            with contextlib.suppress(Exception):  # this version or platform lacks it
                found[name] = setting.read(module)
    return found


def _children() -> set[int]:
    found: set[int] = set()
    for path in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found.update(map(int, path.read_text().split()))
    return found


def _python_threads() -> set[int]:
    return {thread.native_id for thread in threading.enumerate() if thread.native_id}


def hold_threads(count: int) -> list[str]:
    """Puts the loaded libraries on that many threads, and names those that were not."""
    strayed = []
    for name, setting in _SETTINGS.items():
        if setting.default == THREADS and (module := sys.modules.get(setting.module)):
            with contextlib.suppress(Exception):  # this version or platform lacks it
                if setting.read(module) != count:
                    setting.write(module, count)
                    strayed += [name] * (setting.read(module) == count)  # some builds have only one
    return strayed


def _forget_compiled_code() -> None:
    """Dynamo counts a function's sizes: from the second it compiles for any size, and past eight not at all."""
    utilities = sys.modules.get("torch._dynamo.utils")
    if utilities and (counters := getattr(utilities, "counters", None)):
        sys.modules["torch"].compiler.reset()
        counters.clear()


class SharedState:
    """As it is when this is made: what a file sets as it is imported holds for all its cases."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads, self._values = threads, _values()
        self._variables: dict[str, str | None] = {}  # as they were before a case set them
        self._options: list[Callable[[], Any]] = []  # each puts one back
        self._is_changed_for_good = False
        self._running = _children() | _python_threads()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """For the variables and options that a case sets. Those that a library sets for itself must stay."""

        def note(name: bytes, *_: Any) -> None:
            if is_called_by_user():
                self._variables.setdefault(os.fsdecode(name), os.environ.get(os.fsdecode(name)))

        def note_option(setter: Callable[..., Any], options: Any, name: str, *_: Any) -> None:
            if is_called_by_user():
                self._options.append(partial(setter, options, name, getattr(options, name)))

        def note_for_good(*_: Any) -> None:
            self._is_changed_for_good |= is_called_by_user()

        taps: list[Tap] = [(os, "putenv", note), (os, "unsetenv", note)]
        for module, name in _FOR_GOOD:
            taps += [(it, name, note_for_good)] if hasattr(it := sys.modules.get(module), name) else []
        for module, name, setter in _OPTIONS:
            if hasattr(owner := getattr(sys.modules.get(module), name, None), setter) and owner:
                taps.append((owner, setter, partial(note_option, getattr(owner, setter))))
        with tapped(taps):
            yield

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """For a point in the caller's own process."""
        try:
            with self.listening():
                yield
        finally:
            self.restore()

    def restore(self) -> list[str]:
        """Returns a remark for each library that was not on the device's number of threads."""
        remarks = []
        while self._options:
            self._options.pop()()
        for name, value in _values().items():
            setting = _SETTINGS[name]
            if setting.default == THREADS and self._threads and value != self._threads:
                remarks.append(
                    f"{name} ran on {value} thread{'s' * (value != 1)}, not the device's {self._threads}"
                )
            default = (self._threads or value) if setting.default == THREADS else setting.default
            wanted = self._values.get(name, value if name.upper() in os.environ else default)
            if value != wanted:
                setting.write(sys.modules[setting.module], wanted)
        for name, before in self._variables.items():
            os.environ.pop(name, None) if before is None else os.environ.update({name: before})
        _forget_compiled_code()
        return remarks

    def is_spoilt(self) -> bool:
        """Beyond repair: a library may have read a case's variable for good, or something of a case's still runs."""
        if self._is_changed_for_good or any(
            changes_speed(name) or "THREADS" in name for name in self._variables
        ):
            return True
        if not (left := (_children() | _python_threads()) - self._running):
            return False

        def run_ns() -> int:
            own = (thread for thread in threads_of(os.getpid()) if thread.id in left)
            others = (thread for pid in left & _children() for thread in threads_of(pid))
            return sum(thread.run_ns + thread.wait_ns for thread in (*own, *others))

        before = run_ns()
        time.sleep(LOOK_S)
        if run_ns() - before > BUSY_SHARE * LOOK_S * 1e9:
            return True
        self._running |= left
        return False
