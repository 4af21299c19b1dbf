"""Loads a package's binary, linking it if need be, and takes functions out of it."""

import contextlib
import ctypes
import ctypes.util
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat.contents import Build, builds, companions, dependency_words, kind_of
from steadybench.hat.package import Package
from steadybench.toolchain.build import BuildError, MissingMember, NoCompiler, shared_library

# What objects most often use without saying so: the C++ and OpenMP runtimes.
IMPLIED_LIBRARIES = ("m", "stdc++", "gomp", "omp")
FENV_BYTES = 256  # more than any system's fenv_t


class Library:
    """A package's code, loaded into this process. That runs its initialisers."""

    def __init__(self, package: Package) -> None:
        self._package, self._companions = package, companions(package)
        build, self._loaded = self._loadable()
        self.binary, self._companions = build.path, [*build.parts, *self._companions]
        for name in self._shared_dependencies():
            _preload(name)
        try:
            self._handle = ctypes.CDLL(str(self._loaded))
        except OSError:
            for name in IMPLIED_LIBRARIES:
                _preload(ctypes.util.find_library(name))
            try:
                self._handle = ctypes.CDLL(str(self._loaded))
            except OSError as error:
                cause = str(error).removeprefix(f"{self._loaded}: ")
                raise BenchmarkError(
                    f"{self.binary}: cannot be loaded: {cause}. It must be built for this machine, "
                    "and `dependencies.dynamic` must list what it needs."
                ) from None
        self._float_modes = ctypes.create_string_buffer(FENV_BYTES)
        _math_library().fegetenv(self._float_modes)

    def reset_float_modes(self) -> None:
        """To those after loading. One function that has denormals flushed to zero would speed up the next."""
        _math_library().fesetenv(self._float_modes)

    def function(self, symbol: str) -> int:
        """The address of the package's own function of that name."""
        address = _address(self._handle, symbol)
        # A lookup also searches the C library, whose `exp` or `qsort` is not the package's.
        own = [self._loaded, *self._companions]
        if address is None or not any(map(_defining_file(address).samefile, own)):
            raise BenchmarkError(f'{self.binary}: does not export {symbol}. In C++, declare it extern "C".')
        return address

    def deallocator(self, symbol: str) -> int:
        address = _address(self._handle, symbol) or _address(ctypes.CDLL(None), symbol)
        if address is None:
            raise BenchmarkError(f"{self.binary}: neither it nor the C library has the deallocator {symbol}.")
        return address

    def _loadable(self) -> tuple[Build, Path]:
        """The build to use, and the shared library that holds it."""
        package, present = self._package, builds(self._package)
        if not present:
            raise BenchmarkError(
                f"{package.path}: its binary {package.link_target!r} is missing. "
                "Build it, put it beside the .hat file and name it in `link_target`."
            )
        first = present[0]
        if not first.parts:
            raise BenchmarkError(
                f"{first.path}: is a linker script, and none of the files it names is there."
            )
        if not (static := _static(first.parts)):
            return first, first.parts[0]
        try:
            return first, _link(static, _static(self._companions))
        except BuildError as error:
            if shared := next((each for each in present if kind_of(each.path) == "shared"), None):
                return shared, shared.path
            if isinstance(error, NoCompiler):
                raise SkipCase(
                    f"{first.path.name} must be linked, and there is {error}", transient=True
                ) from None
            if isinstance(error, MissingMember):
                raise
            advice = "; compile it with -fPIC" * ("-fPIC" in str(error))
            raise BenchmarkError(f"{first.path}: cannot be linked{advice}. {error}") from None

    def _shared_dependencies(self) -> list[str | None]:
        words = dependency_words(self._package)
        names = [PureWindowsPath(word).name for word in words if not word.startswith("-")]
        bare = [word[2:] for word in words if word.startswith("-l")] + [n for n in names if "." not in n]
        return [
            *(str(path) for path in self._companions if kind_of(path) == "shared" and path != self._loaded),
            *(name for name in names if ".so" in name or name.endswith(".dylib")),
            *(ctypes.util.find_library(name.removeprefix("lib")) for name in bare),
        ]


@functools.cache
def _math_library() -> ctypes.CDLL:
    program = ctypes.CDLL(None)
    return program if hasattr(program, "fegetenv") else ctypes.CDLL(ctypes.util.find_library("m"))


def _static(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if kind_of(path) in ("archive", "object")]


def _link(own: list[Path], others: list[Path]) -> Path:
    # Nothing refers to an archive's functions, so the linker must be told to keep them.
    link: list[str | Path] = [
        "-Wl,-undefined,dynamic_lookup",
        *(w for path in own for w in ("-Wl,-force_load", path)),
    ]
    if sys.platform != "darwin":
        # -Bsymbolic admits objects compiled without -fPIC. An object from an assembler asks for an executable
        # stack by omission, which a recent C library refuses to load.
        link = ["-Wl,-Bsymbolic,-z,noexecstack,--whole-archive", *own, "-Wl,--no-whole-archive"]
    return shared_library("hat-package", [], link=[*link, *others, "-lm"])


def _preload(name: str | None) -> None:
    """A listed dependency may be stale or unused. If it is needed, loading the package names what is missing."""
    if name:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)


def _address(handle: ctypes.CDLL, symbol: str) -> int | None:
    try:
        return ctypes.cast(handle[symbol], ctypes.c_void_p).value
    except AttributeError:
        return None


def _defining_file(address: int) -> Path:
    info = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    name = os.fsdecode(info[0] or b"")
    return Path(name if os.path.exists(name) else sys.executable)
