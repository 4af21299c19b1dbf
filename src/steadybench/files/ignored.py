"""Keeps a folder of ours out of `git status`, since a comparison often runs in a repository that must stay clean."""

import contextlib
from pathlib import Path


def ignore_in_git(folder: Path) -> None:
    """Makes the folder if need be. A failure here must not cost a result."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".gitignore").open("x") as file:
            file.write("*\n")
