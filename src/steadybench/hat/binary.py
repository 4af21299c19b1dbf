"""Finds a package's binaries, links them if need be, and takes functions out of them."""

import contextlib
import ctypes
import ctypes.util
import os
import sys
from pathlib import Path, PureWindowsPath

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat.package import Package
from steadybench.toolchain.build import BuildError, NoCompiler, shared_library

# What objects most often use without saying so: the C++ and OpenMP runtimes.
IMPLIED_LIBRARIES = ("m", "stdc++", "gomp", "omp")
ELF_RELOCATABLE = b"\x01\x00"


def find_beside(package: Package, name: str) -> Path | None:
    """The named file. A path from the machine that built the package is looked for beside the .hat first."""
    folder = package.path.parent
    candidates = [folder / name, folder / PureWindowsPath(name).name]
    return next(filter(os.path.isfile, candidates[::-1] if os.path.isabs(name) else candidates), None)


def builds(package: Package) -> list[Path]:
    """The builds of the package's code that are there, `link_target` first."""
    found = (find_beside(package, name) for name in (package.link_target, *package.other_builds))
    return list(dict.fromkeys(filter(None, found)))


def companions(package: Package) -> list[Path]:
    """The files among its dependencies and `deploy_files`."""
    names = list(package.deploy_files)
    words = [word for entry in package.dependencies for word in _words(entry)]
    folders = ["", *(word[2:] for word in words if word.startswith("-L"))]
    for word in words:
        stems = [f"lib{word.removeprefix('-l')}{suffix}" for suffix in (".so", ".dylib", ".a")]
        options = (os.path.join(folder, name) for folder in folders for name in (word, *stems))
        names.append(next((name for name in options if find_beside(package, name)), ""))
    found = filter(None, (find_beside(package, name) for name in names))
    return [path for path in dict.fromkeys(found) if path not in builds(package)]


def _words(entry: str) -> list[str]:
    return entry.split() if entry.startswith("-") else [entry]


def kind_of(path: Path) -> str:
    """`archive`, `object`, `shared` or `data`."""
    with path.open("rb") as file:
        head = file.read(18)
    if head.startswith((b"!<arch>", b"!<thin>")):
        return "archive"
    if head.startswith(b"\x7fELF"):
        return "object" if head[16:] == ELF_RELOCATABLE else "shared"
    return {".o": "object", ".obj": "object", ".dylib": "shared"}.get(path.suffix, "data")


class Library:
    """A package's code, loaded into this process. That runs its initialisers."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self.binary, self._loaded = self._loadable()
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

    def function(self, symbol: str) -> int:
        """The address of the package's own function of that name."""
        address = _address(self._handle, symbol)
        # A lookup also searches the C library, whose `exp` or `qsort` is not the package's.
        own = [self._loaded, *companions(self._package)]
        if address is None or not any(map(_defining_file(address).samefile, own)):
            raise BenchmarkError(f'{self.binary}: does not export {symbol}. In C++, declare it extern "C".')
        return address

    def deallocator(self, symbol: str) -> int:
        address = _address(self._handle, symbol) or _address(ctypes.CDLL(None), symbol)
        if address is None:
            raise BenchmarkError(f"{self.binary}: neither it nor the C library has the deallocator {symbol}.")
        return address

    def _loadable(self) -> tuple[Path, Path]:
        """The build to use, and the shared library that holds it."""
        package, present = self._package, builds(self._package)
        if not present:
            raise BenchmarkError(
                f"{package.path}: its binary {package.link_target!r} is missing. "
                "Build it, put it beside the .hat file and name it in `link_target`."
            )
        if kind_of(present[0]) in ("shared", "data"):
            return present[0], present[0]
        try:
            return present[0], _link(present[0], companions(package))
        except BuildError as error:
            if shared := next((path for path in present if kind_of(path) == "shared"), None):
                return shared, shared
            if isinstance(error, NoCompiler):
                raise SkipCase(
                    f"{present[0].name} must be linked, and there is {error}", transient=True
                ) from None
            raise BenchmarkError(f"{present[0]}: cannot be linked; compile it with -fPIC. {error}") from None

    def _shared_dependencies(self) -> list[str | None]:
        words = [word for entry in self._package.dependencies for word in _words(entry)]
        names = [PureWindowsPath(word).name for word in words if not word.startswith("-")]
        bare = [word[2:] for word in words if word.startswith("-l")] + [n for n in names if "." not in n]
        return [
            *(str(path) for path in companions(self._package) if kind_of(path) == "shared"),
            *(name for name in names if ".so" in name or name.endswith(".dylib")),
            *(ctypes.util.find_library(name.removeprefix("lib")) for name in bare),
        ]


def _link(binary: Path, others: list[Path]) -> Path:
    # Nothing refers to an archive's functions, so the linker must be told to keep them.
    link: list[str | Path] = ["-Wl,-undefined,dynamic_lookup", "-Wl,-force_load", binary]
    if sys.platform != "darwin":
        # -Bsymbolic admits objects compiled without -fPIC. An object from an assembler asks for an executable
        # stack by omission, which a recent C library refuses to load.
        link = ["-Wl,-Bsymbolic,-z,noexecstack,--whole-archive", binary, "-Wl,--no-whole-archive"]
    static = [path for path in others if kind_of(path) in ("archive", "object")]
    return shared_library("hat-package", [], link=[*link, *static, "-lm"])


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
