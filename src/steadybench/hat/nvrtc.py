"""Compiles a kernel's source with NVRTC, which needs no GPU."""

import ctypes
import ctypes.util
import os
import sys
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat.headers import HEADERS, IMPLIED

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
# From Hopper on, instructions such as wgmma are only in a build for that very chip, such as sm_90a.
FIRST_WITH_OWN_INSTRUCTIONS = 90
MAX_LOG_CHARACTERS = 800


def _toolkits() -> list[Path]:
    """Folders with `lib` and `include`: the user's choice, NVIDIA's wheels, a Conda environment, the system."""
    chosen = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    wheels = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*"), reverse=True)]
    return [*chosen, *wheels, Path(sys.prefix), Path("/usr/local/cuda")]


def _load() -> ctypes.CDLL:
    for path in (path for folder in _toolkits() for path in sorted(folder.glob("lib*/libnvrtc.so*"))):
        for builtins in path.parent.glob("libnvrtc-builtins.so.*"):  # NVRTC opens this one by name alone
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path))
    if name := ctypes.util.find_library("nvrtc"):
        return ctypes.CDLL(name)
    raise SkipCase("NVRTC is not installed: pip install nvidia-cuda-nvrtc, or set CUDA_HOME", transient=True)


class Compiler:
    def __init__(self) -> None:
        self._library = _load()
        self._library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self._major, self.version = major.value, f"{major.value}.{minor.value}"

    def compile(self, source: Path, kernel: str, capability: int) -> tuple[bytes, bytes]:
        """Code for a GPU of that compute capability (90 for 9.0), and the kernel's name in it."""
        known = self._known_capabilities()
        target = max((n for n in known if n <= capability), default=None)
        if target is None:
            raise SkipCase(
                f"NVRTC {self.version} is too new for this GPU (sm_{capability}). Point CUDA_HOME at CUDA 12, "
                "or unset it and install nvidia-cuda-nvrtc-cu12",
                transient=True,
            )
        # Machine code loads on a driver older than NVRTC. PTX is for a GPU newer than NVRTC.
        form, prefix = ("CUBIN", "sm") if target == capability else ("PTX", "compute")
        exact = form == "CUBIN" and target >= FIRST_WITH_OWN_INSTRUCTIONS and self._major >= 12
        # CUDA 13 keeps libcu++ and CUB in a folder of their own.
        includes = [
            source.parent,
            *(folder / name for folder in _toolkits() for name in ("include", "include/cccl")),
        ]
        options = [
            f"--gpu-architecture={prefix}_{target}{'a' * exact}",
            "--std=c++17",
            "--device-as-default-execution-space",
            *(f"--pre-include={name}" for name in IMPLIED),
        ]
        options += [f"--include-path={folder}" for folder in includes if folder.is_dir()]

        program = ctypes.c_void_p()
        headers = (len(HEADERS), _strings(list(HEADERS.values())), _strings(list(HEADERS)))
        self._call(
            "nvrtcCreateProgram",
            ctypes.byref(program),
            source.read_bytes(),
            os.fsencode(source.name),
            *headers,
        )
        try:
            # This finds the kernel whether or not its name is mangled.
            self._call("nvrtcAddNameExpression", program, kernel.encode())
            if self._library.nvrtcCompileProgram(program, len(options), _strings(options)):
                log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise BenchmarkError(f"{source}: does not compile: {log[:MAX_LOG_CHARACTERS]}")
            name = ctypes.c_char_p()
            self._call("nvrtcGetLoweredName", program, kernel.encode(), ctypes.byref(name))
            return self._output(program, form), name.value or b""
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))

    def _known_capabilities(self) -> list[int]:
        count = ctypes.c_int()
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        known = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", known)
        return list(known)

    def _output(self, program: ctypes.c_void_p, form: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{form}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{form}", program, content)
        return content.raw

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._library[name](*arguments):
            raise BenchmarkError(f"{name} failed: {self._library.nvrtcGetErrorString(status).decode()}")


def _strings(items: list[str]) -> Any:
    return (ctypes.c_char_p * len(items))(*map(os.fsencode, items))
