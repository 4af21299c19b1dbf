"""Files that a linker reads as lists of other files: thin archives and linker scripts."""

import os
import re
from pathlib import Path

THIN = b"!<thin>\n"
MEMBER_HEADER_BYTES = 60
MAX_SCRIPT_BYTES = 1 << 16
_SCRIPT_TOKEN = re.compile(r'/\*.*?\*/|"[^"]*"|[()]|[^\s(),;"]+', re.DOTALL)


def thin_members(path: Path) -> list[Path]:
    """The files that hold a thin archive's code, whether they exist or not. Empty for any other file."""
    found: dict[str, Path] = {}
    waiting = [path]
    while waiting:
        archive = waiting.pop()
        for member in (archive.parent / name for name in _member_names(archive)):
            if (real := os.path.realpath(member)) not in found:
                found[real] = member
                waiting.append(member)
    return list(found.values())


def beside_members(path: Path) -> Path:
    """A linker looks for members beside the name that it is given, so a link to a thin archive is followed."""
    members = thin_members(real := Path(os.path.realpath(path)))
    return real if members and all(map(os.path.isfile, members)) else path


def _member_names(path: Path) -> list[str]:
    """A thin archive keeps every name in its table of long names, which follows the symbols."""
    if not os.path.isfile(path):
        return []
    with path.open("rb") as file:
        if file.read(len(THIN)) != THIN:
            return []
        while (header := file.read(MEMBER_HEADER_BYTES))[48:58].strip().isdigit():
            name, size = header[:16].strip(), min(int(header[48:58]), path.stat().st_size)
            if name == b"//":
                return [os.fsdecode(entry) for entry in re.findall(rb"([^\0\n]+)/\n", file.read(size))]
            if name not in (b"/", b"/SYM64/"):
                break
            file.seek(size + size % 2, os.SEEK_CUR)
    return []


def script_inputs(path: Path) -> list[str]:
    """The file names and `-l` flags under a linker script's INPUT and GROUP. Empty for any other file."""
    with path.open("rb") as file:
        data = file.read(MAX_SCRIPT_BYTES)
    if b"\0" in data or data.startswith(b"!<"):
        return []
    names, commands, previous = [], list[str](), ""
    for token in _SCRIPT_TOKEN.findall(os.fsdecode(data)):
        if token.startswith("/*"):
            continue
        if token == "(":
            commands.append(previous)
        elif token == ")":
            del commands[-1:]
        elif previous == "INCLUDE" or (commands[:1] in (["INPUT"], ["GROUP"]) and token != "AS_NEEDED"):
            names.append(token.strip('"'))
        previous = token
    return list(filter(None, names))
