"""Imports the user's own modules from their source, never from a `.pyc`."""

import importlib.machinery as machinery
import sys
from pathlib import Path
from types import CodeType

from steadybench.files.bundle import is_local


class SourceOnlyLoader(machinery.SourceFileLoader):
    """Python trusts a `.pyc` whose source has the same size and second, and would run the code before an edit."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _local_finder(folder: str) -> machinery.FileFinder:
    if not (Path(folder).is_dir() and is_local(Path(folder))):
        raise ImportError(folder)
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (SourceOnlyLoader, machinery.SOURCE_SUFFIXES),
    )


def import_local_modules_from_source() -> None:
    """From now on, in this process."""
    if _local_finder not in sys.path_hooks:
        sys.path_hooks.insert(0, _local_finder)
        sys.path_importer_cache.clear()
