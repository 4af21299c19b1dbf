"""Imports a Python file that the config names, and says where in it an error arose."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from steadybench.files.bundle import is_local
from steadybench.measure.source_only import SourceOnlyLoader, import_local_modules_from_source
from steadybench.records.sound import text


def import_file(path: Path, name: str) -> ModuleType:
    """With its folder first on the path, as for a script. Its own name could be that of another module."""
    import_local_modules_from_source()
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceOnlyLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def describe_error(error: BaseException, path: Path) -> str:
    """The exception, after the line of `path` and the line of the local module where it arose."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = text(error)
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
        message = text(error.msg)
    own = [place for place in places if Path(place[0]) == path]
    local = [place for place in places if Path(place[0]).is_file() and is_local(Path(place[0]))]
    named = dict.fromkeys(f"{Path(file).name}, line {line}" for file, line in own[-1:] + local[-1:])
    return f"{', via '.join(reversed(named)) or path.name}: {type(error).__name__}: {message}"
