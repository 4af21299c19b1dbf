"""What an engine needs beyond our own libraries, and where that is. Planning imports this."""

import sys
from importlib.util import find_spec
from pathlib import Path

from steadybench.files.bundle import bundle


def tools_folder(engine: str) -> Path:
    """What `steadybench setup` gives the engine's installer. It goes with this environment."""
    return Path(sys.prefix, "share", "steadybench", engine)


def setup_command(engine: str) -> str:
    return f"scripts/setup {engine}" if (bundle() / "scripts").is_dir() else f"steadybench setup {engine}"


def absent(*modules: str) -> str | None:
    """For `Engine.missing`."""
    return next((f"{name} is not installed" for name in modules if find_spec(name) is None), None)
