"""What the readers of ready-made files share. Planning uses them, so they read no weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

from steadybench.errors import BenchmarkError
from steadybench.files.hashing import signature
from steadybench.models.configs import regular

Header = TypeVar("Header")
_REMEMBERED = 256  # a file is met several times in a search, and again for each part of its series


class Damaged(Exception):
    """Its message is the cause alone."""


def damaged(path: Path, kind: str, cause: object) -> BenchmarkError:
    return BenchmarkError(f"{path}: not a readable {kind} file: {cause}. Download or save it again.")


def _require_content(start: bytes) -> None:
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        raise Damaged("it is empty")
    if text.startswith(b"version https://git-lfs"):
        raise Damaged("it is a Git LFS pointer (run `git lfs pull`)")
    if text.startswith((b"<!doctype html", b"<html")):
        raise Damaged("it is a web page, and not the file that the page offers")


def header_reader(kind: str, parse: Callable[[BinaryIO, int], Header]) -> Callable[[Path], Header]:
    """`parse` gets the open file and its size."""

    @functools.lru_cache(_REMEMBERED)
    def parsed(path: Path, size: int, *_changes: int) -> Header:
        with path.open("rb") as file:
            _require_content(file.read(256))
            file.seek(0)
            return parse(file, size)

    def read(path: Path) -> Header:
        try:
            return parsed(path, *signature(regular(path)))
        except Damaged as cause:
            raise damaged(path, kind, cause) from None
        except OSError as error:
            raise BenchmarkError(
                f"{path}: cannot be read ({error.strerror}). Check its permissions."
            ) from error

    return read
