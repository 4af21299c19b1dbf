"""Where the package and the workflow's own files are, in a checkout or an installed wheel."""

import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def bundle() -> Path:
    """The folder that holds `Snakefile`, `workflow/`, `config/` and `profiles/`."""
    installed = PACKAGE / "bundle"
    return installed if installed.is_dir() else PACKAGE.parents[1]


def launch_command(module: str, python: str | None = None) -> list[str]:
    """The command that runs `module`'s `main()` from this copy of the package."""
    return [python or sys.executable, "-P", str(PACKAGE / "launch.py"), module]
