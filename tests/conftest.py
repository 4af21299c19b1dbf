import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from steadybench.measure import driver, timers
from steadybench.measure.telemetry import TELEMETRY_OFF

ROOT = Path(__file__).resolve().parents[1]
os.environ.update(TELEMETRY_OFF)  # before any test's module imports a library

settings.register_profile("steady", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("steady")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU to itself, and runs only under `-m gpu`")


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU may lack what the other tests import."""
    is_other = collection_path.parent == ROOT / "tests" and collection_path.name != "gpu"
    return (config.option.markexpr == "gpu" and is_other) or None


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr != "gpu" or config.option.collectonly:
        return
    if not terminalreporter.stats.keys() & {"passed", "failed", "error"}:
        terminalreporter.write_sep(
            "!", "NO GPU TEST RAN: this shows nothing about a GPU", red=True, bold=True
        )
    elif os.environ.get("STEADYBENCH_TEST_DEVICE") == "cpu":
        terminalreporter.write_sep("!", "THESE RAN ON THE CPU: this shows nothing about a GPU", bold=True)


@pytest.fixture(scope="session", autouse=True)
def private_machine_lock(tmp_path_factory):
    """Tests assert no times, so they need not queue behind a real run or each other."""
    os.environ["STEADYBENCH_LOCK"] = str(tmp_path_factory.mktemp("lock") / "machine.lock")


@pytest.fixture(scope="session")
def shared():
    """Third-party data that is kept beside the checkout, not in it."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs the folder ../shared")
    return folder


@pytest.fixture(scope="session")
def fake_libcuda(tmp_path_factory):
    """A stand-in for NVIDIA's driver, alone in its folder."""
    library = tmp_path_factory.mktemp("driver") / driver.LIBRARY
    source = ROOT / "tests" / "hat" / "fake_cuda_driver.c"
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library


@pytest.fixture
def fake_driver(fake_libcuda, tmp_path, monkeypatch):
    """A new copy of it for this process, whose timers then read its clock."""
    path = shutil.copy(fake_libcuda, tmp_path / "driver.so")
    library = ctypes.CDLL(str(path))
    now = ctypes.c_long.in_dll(library, "now_ns")
    monkeypatch.setattr(driver, "LIBRARY", str(path))
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: now.value)
    return library


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Commands keep their records under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_variable_of_an_earlier_test():
    """A native library sets this behind Python's back, and a subprocess would then have it in its keys."""
    if "KMP_BLOCKTIME" not in os.environ:
        os.unsetenv("KMP_BLOCKTIME")
