"""What files spell out, for what cannot be heard: the paths and variables of native code, scripts and builds."""

import contextlib
import os
import re

MAX_BYTES = 20_000_000
MAX_VARIABLES = 100  # of one file
# A build that is up to date reads one of these, and none of its sources.
BUILD_FILE = re.compile(
    r"(GNUm|M|m)akefile|.*\.(mk|ninja)|CMakeCache\.txt|Cargo\.toml|go\.mod|setup\.py|SConstruct|.*(build|compile).*\.sh"
)
SOURCE_FILE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|inl|s|S|[fF](90)?|pyx|pxd|pxi|rs|go|zig)")


def _content(file: str) -> bytes:
    """Of code; data is not read."""
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        if file.endswith((".py", ".sh")) or BUILD_FILE.fullmatch(os.path.basename(file)):
            return opened.read(MAX_BYTES)
        if (start := opened.read(4)).startswith((b"\x7fELF", b"#!")):
            return start + opened.read(MAX_BYTES)
    return b""


def strings_in(source: str) -> list[str]:
    """Of a Python file."""
    return re.findall(r"""["']([^"'\n]{2,300})["']""", os.fsdecode(_content(source)))


def expanded_in(script: str) -> list[str]:
    """The variables of a shell's command or a makefile."""
    return re.findall(r"\$[({]?([A-Z][A-Z0-9_]+)", script)


def variables_in(file: str, at_any_rate: bool) -> list[str]:
    """Those that it may read. Without `at_any_rate`, Python source has to mention the environment."""
    content, names = _content(file), []
    if content.startswith(b"\x7fELF"):
        names = re.findall(rb"\0([A-Z][A-Z0-9_]{2,60})(?=\0)", content) if b"getenv" in content else []
    elif not file.endswith(".py"):
        names = expanded_in(os.fsdecode(content))
    elif at_any_rate or re.search(b"environ|getenv", content):
        names = re.findall(rb"""["']([A-Z][A-Z0-9_]+)["']""", content)
    return list(map(os.fsdecode, dict.fromkeys(names)))[:MAX_VARIABLES]
