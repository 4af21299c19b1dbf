"""Content hashes, remembered so that unchanged weights are read once."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically

DIGEST_LENGTH = 24  # 96 bits
# A file changed this recently may change again within one tick of the file system's clock.
SETTLE_S = 2.0


def digest(value: Any) -> str:
    """Hash of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def signature(path: Path | str) -> list[int]:
    """Changes whenever the file does: ctime moves even if a copy restores size and mtime."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


class FileMemo:
    """Values computed from files' contents, kept until a file's signature changes."""

    def __init__(self, store: Path | None = None, known: Mapping[str, Any] | None = None) -> None:
        self._store = store
        self._known: dict[str, Any] = dict(known or {})
        self._changed = False
        if store is not None:
            with contextlib.suppress(OSError, ValueError, TypeError):  # only a cache
                self._known = {
                    name: [mark, value]
                    for name, (mark, value) in dict(json.loads(store.read_bytes())).items()
                }

    def get(self, path: Path, compute: Callable[[Path], Any] = file_digest) -> Any:
        """`compute(path)`, which must be a JSON value: by default the content hash."""
        name = f"{compute.__name__}:{os.path.realpath(path)}"
        try:
            mark = signature(path)
            if name in self._known and self._known[name][0] == mark:
                return self._known[name][1]
            settled = time.time() - mark[2] / 1e9 > SETTLE_S
            value = compute(path)
        except OSError as error:
            raise BenchmarkError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
        if settled:
            self._known[name] = [mark, value]
            self._changed = True
        return value

    def known(self, paths: Iterable[str]) -> dict[str, Any]:
        """What another process's memo needs, so as not to read these files for their hashes again."""
        names = (f"{file_digest.__name__}:{os.path.realpath(path)}" for path in paths)
        return {name: self._known[name] for name in names if name in self._known}

    def save(self) -> None:
        if self._store is not None and self._changed:
            write_atomically(self._store, json.dumps(self._known))
            self._changed = False
