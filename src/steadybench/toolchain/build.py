"""The one way to compile C and C++. Builds are cached by source, flags, compiler and CPU type."""

import contextlib
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import replacing
from steadybench.files.hashing import digest, file_digest
from steadybench.toolchain.archives import beside_members, thin_members
from steadybench.toolchain.cpu import cpu_flags, cpu_name

CXX_SUFFIXES = (".cc", ".cpp")
# The flag that lets the compiler use everything this CPU has.
NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
# What GCC, Clang and their linkers take from the environment as if it were flags.
COMPILER_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("LD_RUN_PATH", "CCC_OVERRIDE_OPTIONS", "SDKROOT", "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS"),
)


class BuildError(BenchmarkError):
    """The library could not be built."""


class NoCompiler(BuildError):
    """There is no working compiler."""


class MissingMember(BuildError):
    """A thin archive names a file that is not there."""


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
    tried = os.environ.get(variable, "").strip() or next(filter(shutil.which, names), names[0])
    try:
        command = shlex.split(tried)
        version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise NoCompiler(
            f"no working {'C++' if cxx else 'C'} compiler (tried `{tried}`): install one or set {variable}"
        ) from error
    return command, version.partition("\n")[0]


def compiler_version(cxx: bool) -> str | None:
    """For a subject's identity: the version line, then the user's flags and whatever else steers a build.

    None without a compiler, so that a fallback's result does not outlive the arrival of one.
    """
    try:
        return _described(*compiler(cxx))
    except NoCompiler:
        return None


def _described(command: Sequence[str], version: str) -> str:
    variables = [f"{name}={os.environ[name]}" for name in COMPILER_VARIABLES if os.environ.get(name)]
    # A wrapper script, `@flags`, `-include x.h` and `-specs=x` hold flags or code that no word here shows.
    programs = [Path(found) for word in command if (found := shutil.which(word))]
    named = [Path(part) for word in command[1:] for part in re.split("^@|^-include|^-T|[=,]", word)]
    files = [*filter(_is_script, programs), *(path for path in named if path not in programs)]
    contents = [file_digest(path) for path in files if os.path.isfile(path) and os.access(path, os.R_OK)]
    # The project's own folder is left out, so that moving it changes nothing.
    words = (word.replace(os.getcwd() + os.sep, "") for word in (*command[1:], *variables))
    return " ".join([version, *words, *contents])


def _is_script(program: Path) -> bool:
    with contextlib.suppress(OSError), program.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _content(path: Path) -> list[str]:
    members = thin_members(path)
    if missing := [member for member in members if not os.path.isfile(member)]:
        raise MissingMember(
            f"{path}: is a thin archive, which only names its objects, and {missing[0]} is missing. "
            "Build it again, or make a full archive with `ar rcs`."
        )
    return [file_digest(file) for file in (path, *members)]


def shared_library(
    name: str, sources: Sequence[Path], flags: Sequence[str] = (), link: Sequence[str | Path] = ()
) -> Path:
    """Build `sources` at -O3 for this CPU, or return the cached build.

    Headers among `sources` are hashed, not compiled. `link` follows the sources on the command line;
    give archives and objects there as `Path`s, so that their content is hashed, with a thin archive's members.
    """
    command, version = compiler(cxx=any(source.suffix in CXX_SUFFIXES for source in sources))
    link = [beside_members(item) if isinstance(item, Path) else item for item in link]
    inputs = [_content(item) if isinstance(item, Path) else item for item in (*sources, *flags, *link)]
    key = digest([inputs, command, _described(command, version), cpu_name(), sorted(cpu_flags())])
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
