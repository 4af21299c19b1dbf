import io
import subprocess
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from steadybench.errors import BenchmarkError
from steadybench.models.engines.llama_cpp import installation, installer

ARCHIVE = {
    "CMakeLists.txt": b'set(LLAMA_BUILD_COMMON ON CACHE BOOL "" FORCE)',
    "vendor/llama.cpp/LICENSE": b"",
    "vendor/llama.cpp/conversion/base.py": b"",
    "vendor/llama.cpp/gguf-py/gguf/lazy.py": b"",
}


@pytest.fixture
def pip(monkeypatch):
    """Notes what it is asked, and builds nothing."""
    state = SimpleNamespace(verbs=[], fails=None, library=None)

    def run(command, env, check):
        state.verbs.append(verb := command[3])
        if verb == "download":
            root = Path(command[command.index("--dest") + 1], "sources")
            with tarfile.open(f"{root}.tar.gz", "w:gz") as archive:
                for name, content in ARCHIVE.items():
                    entry = tarfile.TarInfo(f"sources/{name}")
                    entry.size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
        elif verb != state.fails:
            (sources,) = (Path(word) for word in command if word.endswith("/sources"))
            state.recipe, state.command = (sources / "CMakeLists.txt").read_text(), command
            state.options, state.library = env["CMAKE_ARGS"].split(), "ours"
        return subprocess.CompletedProcess(command, int(verb == state.fails))

    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    monkeypatch.setattr(installer, "subprocess", SimpleNamespace(run=run))
    monkeypatch.setattr(installer, "build_digest", lambda: state.library)
    monkeypatch.setattr(installer, "compiler_version", lambda cxx: "g++")
    monkeypatch.setattr(installer, "list_gpus", list)
    return state


def verbs(pip, folder):
    pip.verbs.clear()
    installer.install(folder, None)
    return pip.verbs


def test_it_builds_for_this_cpu_and_keeps_the_converter(pip, tmp_path):
    installer.install(tmp_path / "tools", Path("pins.txt"))
    assert pip.options == ["-DGGML_NATIVE=ON", "-DLLAVA_BUILD=OFF"]
    assert {"--no-cache-dir", "--force-reinstall", "pins.txt"} <= set(pip.command)
    assert "LLAMA_BUILD_COMMON OFF" in pip.recipe
    assert (tmp_path / "tools/converter/gguf-py/gguf/lazy.py").is_file()
    assert installation.converter_version(tmp_path / "tools/converter") == installer.VERSION


def test_only_what_is_out_of_date_is_done_again(pip, tmp_path, monkeypatch):
    both = ["download", "install"]
    assert verbs(pip, tmp_path) == both
    assert verbs(pip, tmp_path) == []
    (tmp_path / "converter/version").unlink()
    assert verbs(pip, tmp_path) == ["download"]
    pip.library = "a wheel"
    assert verbs(pip, tmp_path) == both
    monkeypatch.setattr(installer, "cpu_name", lambda: "another")
    assert verbs(pip, tmp_path) == both
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_NATIVE=OFF")
    assert verbs(pip, tmp_path) == both
    assert pip.options[-1] == "-DGGML_NATIVE=OFF"


@pytest.mark.parametrize(("gpus", "nvcc"), [([{}], "sh"), ([], "sh"), ([{}], "no-such-nvcc")])
def test_cuda_needs_a_gpu_and_its_compiler(pip, tmp_path, monkeypatch, gpus, nvcc):
    monkeypatch.setattr(installer, "list_gpus", lambda: gpus)
    monkeypatch.setenv("CUDACXX", nvcc)
    installer.install(tmp_path, None)
    assert ("-DGGML_CUDA=ON" in pip.options) == (bool(gpus) and nvcc == "sh")


@pytest.mark.parametrize("verb", ["download", "install"])
def test_a_failure_is_tried_again(pip, tmp_path, verb):
    pip.fails = verb
    with pytest.raises(BenchmarkError, match="pip could not"):
        installer.install(tmp_path, None)
    pip.fails = None
    assert verbs(pip, tmp_path) == ["download", "install"]


def test_the_build_is_told_by_its_libraries(tmp_path, monkeypatch):
    monkeypatch.setattr(
        installation, "find_spec", lambda name: SimpleNamespace(origin="llama_cpp/__init__.py")
    )
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    digests = {installation.build_digest()}
    for name, content in [
        ("libggml-cpu.so", b"plain"),
        ("libggml-cpu.so", b"avx-2"),
        ("libggml-cuda.so", b""),
    ]:
        (tmp_path / name).write_bytes(content)
        digests.add(installation.build_digest())
        assert installation.lacks_cuda() == ("cuda" not in name)
    assert len(digests) == 4


def test_the_pinned_version_is_the_one_that_is_built():
    pins = (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines()
    assert f"{installation.PACKAGE}=={installer.VERSION}" in pins
