import os
from pathlib import Path

import pytest
from hypothesis import settings

from steadybench.measure.telemetry import TELEMETRY_OFF

ROOT = Path(__file__).resolve().parents[1]
os.environ.update(TELEMETRY_OFF)  # before any test's module imports a library

settings.register_profile("steady", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("steady")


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


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Commands keep their records under the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_variable_of_an_earlier_test():
    """A native library sets this behind Python's back, and a subprocess would then have it in its keys."""
    if "KMP_BLOCKTIME" not in os.environ:
        os.unsetenv("KMP_BLOCKTIME")
