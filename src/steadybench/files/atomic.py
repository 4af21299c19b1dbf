"""Writes that a reader sees whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from steadybench.errors import BenchmarkError


def try_writing_in(folder: Path) -> None:
    """Makes the folder, and raises OSError if it takes no file: better now than after an hour of measuring."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def unwritable(path: Path, error: OSError) -> BenchmarkError:
    return BenchmarkError(
        f"{path}: cannot be written ({error.strerror or error}). "
        "Free some space or check the folder's permissions, then run again."
    )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, with its old mode, if the block succeeds."""
    path = Path(os.path.realpath(path))  # write through a symlink, not over it
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if path.exists():
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except OSError as error:
        raise unwritable(path, error) from error
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        Path(path).write_bytes(content)  # a device or a pipe, such as /dev/stdout, must not be replaced
        return
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
