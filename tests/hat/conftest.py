import platform
import shutil

import pytest

from steadybench.toolchain.cpu import cpu_flags


@pytest.fixture
def fixtures(shared, tmp_path):
    """A writable copy of the shared HAT packages."""
    return shutil.copytree(shared / "fixtures" / "hat", tmp_path / "hat", copy_function=shutil.copyfile)


@pytest.fixture
def runnable_fixtures(fixtures):
    if platform.system() != "Linux" or "avx2" not in cpu_flags():
        pytest.skip("the fixtures' binaries need x86-64 Linux with AVX2")
    return fixtures


@pytest.fixture(params=["native", "ctypes"])
def timer(request, monkeypatch):
    """Runs the test with a compiler for the loop, and without."""
    if request.param == "ctypes":
        monkeypatch.setenv("CC", "no-such-compiler")
    return request.param
