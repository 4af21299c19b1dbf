"""Builds llama.cpp for this machine, and keeps its converter. Both come from llama-cpp-python's source archive."""

from __future__ import annotations

import importlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.measure.devices import available_cores
from steadybench.measure.nvml import list_gpus
from steadybench.models.engines.llama_cpp.installation import (
    CONVERTER,
    PACKAGE,
    VERSION_FILE,
    build_digest,
    converter_version,
)
from steadybench.toolchain.build import compiler_version
from steadybench.toolchain.cpu import cpu_flags, cpu_name

VERSION = "0.3.38"
_CONVERTER_PARTS = ("conversion", "gguf-py/gguf")
_STAMP = "build"


def install(folder: Path, constraints: Path | None) -> None:
    options, stamp = _cmake_options(), folder / _STAMP
    is_built = stamp.is_file() and stamp.read_text() == _build_stamp(options)
    if is_built and converter_version(folder / CONVERTER) == VERSION:
        return
    if not is_built and compiler_version(cxx=True) is None:
        raise BenchmarkError(
            "llama.cpp is built from source, and there is no C++ compiler. Install g++ or clang."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="steadybench-llama-") as scratch:
        sources = _download(Path(scratch))
        if not is_built:
            _build(sources, options, constraints)
            write_atomically(stamp, _build_stamp(options))
        keep_converter(sources, folder)


def _cmake_options() -> str:
    """The user's come last, so they win."""
    options = ["-DGGML_NATIVE=ON", "-DLLAVA_BUILD=OFF"]
    if shutil.which(os.environ.get("CUDACXX") or "nvcc") and list_gpus():
        options.append("-DGGML_CUDA=ON")
    return " ".join([*options, os.environ.get("CMAKE_ARGS", "")]).strip()


def _build_stamp(options: str) -> str:
    """With the library's own hash, since pip may replace it at any time."""
    importlib.invalidate_caches()
    return digest([VERSION, options, cpu_name(), sorted(cpu_flags()), build_digest()])


def _pip(doing: str, *arguments: str | Path, **variables: str) -> None:
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"]
    if subprocess.run(command, env=os.environ | variables, check=False).returncode:
        raise BenchmarkError(f"pip could not {doing} {PACKAGE} {VERSION}. Its message is above.")


def _download(scratch: Path) -> Path:
    _pip("download", "download", "--no-binary", PACKAGE, "--dest", scratch, f"{PACKAGE}=={VERSION}")
    (path,) = scratch.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
        archive.extractall(scratch)
    return scratch / path.name.removesuffix(".tar.gz")


def _build(sources: Path, options: str, constraints: Path | None) -> None:
    print("Compiling llama.cpp for this machine, which takes some minutes.", file=sys.stderr)
    # The package never loads this library, which is half of the build, and it forces the option on.
    recipe = sources / "CMakeLists.txt"
    recipe.write_bytes(re.sub(rb"(?<=set\(LLAMA_BUILD_COMMON )ON\b", b"OFF", recipe.read_bytes()))
    _pip(
        "build",
        *("install", "--force-reinstall", "--no-cache-dir", sources),  # a cached wheel may be for another CPU
        *(("--constraint", constraints) if constraints else ()),
        CMAKE_ARGS=options,
        CMAKE_BUILD_PARALLEL_LEVEL=os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(available_cores()),
    )


def keep_converter(sources: Path, folder: Path) -> None:
    """Its version is written last, and says that it is whole."""
    vendored, kept = sources / "vendor" / "llama.cpp", folder / CONVERTER
    (kept / VERSION_FILE).unlink(missing_ok=True)
    shutil.rmtree(kept, ignore_errors=True)
    for part in _CONVERTER_PARTS:
        shutil.copytree(vendored / part, kept / part)
    shutil.copy(vendored / "LICENSE", kept)
    write_atomically(kept / VERSION_FILE, VERSION)
