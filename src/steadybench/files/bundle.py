"""Where the package and the workflow's own files are, in a checkout or an installed wheel."""

import site
import sys
import sysconfig
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = (
    PACKAGE,
    *(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")),
    *(Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())),
)


def is_local(path: Path) -> bool:
    """Whether a file is the user's own, so that its content counts, and not a library's, whose version does."""
    path = path.resolve()
    in_library = {"site-packages", "dist-packages"}.intersection(path.parts)
    return not in_library and not any(path.is_relative_to(folder) for folder in _INSTALLED)


def bundle() -> Path:
    """The folder that holds `Snakefile`, `workflow/`, `config/` and `profiles/`."""
    installed = PACKAGE / "bundle"
    return installed if installed.is_dir() else PACKAGE.parents[1]


def setup_command(name: str) -> str:
    return f"scripts/setup {name}" if (bundle() / "scripts").is_dir() else f"steadybench setup {name}"


def launch_command(module: str, python: str | None = None) -> list[str]:
    """The command that runs `module`'s `main()` from this copy of the package."""
    return [python or sys.executable, "-P", str(PACKAGE / "launch.py"), module]
