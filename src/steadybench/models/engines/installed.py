"""What an engine needs beyond our own libraries, and where that is. Planning imports this."""

import sys
from importlib.util import find_spec
from pathlib import Path

from steadybench.files.bundle import setup_command as setup_command


def tools_folder(engine: str) -> Path:
    """What `steadybench setup` gives the engine's installer. It goes with this environment."""
    return Path(sys.prefix, "share", "steadybench", engine)


def absent(*modules: str) -> str | None:
    """For `Engine.missing`."""
    return next((f"{name} is not installed" for name in modules if find_spec(name) is None), None)
