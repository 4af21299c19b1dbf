"""The one way to compile C and C++. Builds are cached by source, flags, compiler and CPU type."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import replacing
from steadybench.files.hashing import digest, file_digest
from steadybench.toolchain.cpu import cpu_flags, cpu_name

CXX_SUFFIXES = (".cc", ".cpp")
# The flag that lets the compiler use everything this CPU has.
NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"


class BuildError(BenchmarkError):
    """The library could not be built."""


class NoCompiler(BuildError):
    """There is no working compiler."""


def cache_folder() -> Path:
    """`$STEADYBENCH_CACHE`, else the user's cache folder, else a private temporary one."""
    home_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("STEADYBENCH_CACHE") or Path(home_cache, "steadybench")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return _temporary_cache()
    return folder if os.access(folder, os.W_OK) else _temporary_cache()


@functools.cache
def _temporary_cache() -> Path:
    return Path(tempfile.mkdtemp(prefix="steadybench-"))


def compiler(cxx: bool) -> tuple[list[str], str]:
    """The command of `$CXX` or `$CC` (else the system's compiler) and its version line."""
    variable, names = ("CXX", ("c++", "g++", "clang++")) if cxx else ("CC", ("cc", "gcc", "clang"))
    command = shlex.split(os.environ.get(variable, "")) or [next(filter(shutil.which, names), names[0])]
    try:
        version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise NoCompiler(
            f"no working {'C++' if cxx else 'C'} compiler (tried `{command[0]}`): install one or set {variable}"
        ) from error
    return command, version.partition("\n")[0]


def compiler_version(cxx: bool) -> str | None:
    """For a subject's identity: a fallback's result must not outlive the arrival of a compiler."""
    try:
        return compiler(cxx)[1]
    except NoCompiler:
        return None


def shared_library(
    name: str, sources: Sequence[Path], flags: Sequence[str] = (), link: Sequence[str | Path] = ()
) -> Path:
    """Build `sources` at -O3 for this CPU, or return the cached build.

    Headers among `sources` are hashed, not compiled. `link` follows the sources on the command line;
    give archives and objects there as `Path`s, so that their content is hashed.
    """
    command, version = compiler(cxx=any(source.suffix in CXX_SUFFIXES for source in sources))
    inputs = [file_digest(item) if isinstance(item, Path) else item for item in (*sources, *flags, *link)]
    key = digest([inputs, command, version, cpu_name(), sorted(cpu_flags())])
    library = cache_folder() / "native" / f"{name}-{key}.so"
    if library.exists():
        return library
    units = [source for source in sources if source.suffix not in (".h", ".hpp")]
    arguments = [str(item.absolute()) if isinstance(item, Path) else item for item in (*flags, *units, *link)]
    with replacing(library) as temporary:
        build = subprocess.run(
            [*command, "-O3", NATIVE, "-shared", "-fPIC", *arguments, "-o", str(temporary)],
            capture_output=True,
            text=True,
            errors="replace",
        )
        if build.returncode:
            raise BuildError(f"{command[0]} could not build {name}: {build.stderr.strip()[-2000:]}")
    return library
