"""Has pytest read a project's own configuration, less all that would select, spread, instrument or report tests."""

import contextlib
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from steadybench.cases.adopted.kinds import project_of

_BLOCKED = (
    *(
        "benchmark",
        "pytest_benchmark.plugin",
        "codspeed",
        "pytest_cov",
        "memray",
        "pytest_profiling",
        "testmon",
    ),
    *("xdist", "xdist.plugin", "xdist.looponfail", "pytest_forked", "timeout", "rerunfailures", "flaky"),
    *("randomly", "random_order", "html", "junitxml", "pastebin", "doctest", "faulthandler"),
    # These would keep every warning of every timed call.
    *("warnings", "unraisableexception", "threadexception"),
)
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("keyword", "markexpr"), ""),
    **dict.fromkeys(("deselect", "ignore", "ignore_glob")),
    **dict.fromkeys(("usepdb", "trace", "collectonly", "setuponly", "setupplan", "pyargs"), False),
    **dict.fromkeys(("strict", "strict_config", "strict_markers", "runxfail"), False),
    "maxfail": 0,
    "log_file": os.devnull,
}
# As a conftest.py would find them in a run that is meant to benchmark.
_BENCHMARK_FLAGS = {"only": True, "enable": True, "skip": False, "disable": False}
_CONFIGURATION = (
    "conftest.py",
    "pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)


def arguments(path: Path, scratch: Path) -> list[str]:
    """They follow the project's `addopts`, and so win. Rewritten assertions would be cached in its tree."""
    settings = {"cache_dir": scratch / "cache", "required_plugins": ""}
    settings |= dict.fromkeys(("strict", "strict_config", "strict_markers"), "false")
    return [
        *("--assert=plain", "--capture=no", "--tb=no", "-qq", f"--basetemp={scratch}"),
        *(word for name in _BLOCKED for word in ("-p", f"no:{name}")),
        *(word for name, value in settings.items() for word in ("-o", f"{name}={value}")),
        str(path),
    ]


def _without(args: list[str], unknown: set[str]) -> list[str]:
    """An unknown option goes with the values that follow it."""
    kept, dropping = [], False
    for word in args:
        dropping = word in unknown if word.startswith("-") else dropping
        kept += [] if dropping else [word]
    return kept


class Options:
    """A plug-in of pytest's."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Generator[None, Any, Any]:
        known, project = early_config.known_args_namespace, project_of(self._path)
        known.file_or_dir, known.strict_config = [str(self._path)], False
        if early_config.inipath is None:  # else a revision's copy would lack the conftest.py at its root
            known.confcutdir = str(project)
        sys.path.append(str(project))  # as `python -m pytest` has it, but behind what is installed
        self._look_for_configuration(project)
        result = yield
        for name in _BENCHMARK_FLAGS:
            with contextlib.suppress(Exception):  # a conftest.py has added it
                parser.addoption(f"--benchmark-{name}", action="store_true")
        args[:] = _without(args, set(parser.parse_known_and_unknown_args(args)[1]))
        return result

    def _look_for_configuration(self, project: Path) -> None:
        """A file that was opened in vain counts as an input when it appears. One that pytest looked for does not."""
        for folder in self._path.parents[: self._path.parents.index(project) + 1]:
            for name in _CONFIGURATION:
                with contextlib.suppress(OSError):
                    (folder / name).open("rb").close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        config.args = [str(self._path)]
        vars(config.option).update(
            _OPTIONS, **{f"benchmark_{key}": on for key, on in _BENCHMARK_FLAGS.items()}
        )
        config.pluginmanager.check_pending = lambda: (
            None
        )  # a conftest.py may have hooks for a blocked plug-in
        for marker in ("benchmark", "filterwarnings", "timeout"):
            config.addinivalue_line("markers", marker)
