"""Where the package and the workflow's own files are, in a checkout or an installed wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def bundle() -> Path:
    """The folder that holds `Snakefile`, `workflow/`, `config/` and `profiles/`."""
    installed = PACKAGE / "bundle"
    return installed if installed.is_dir() else PACKAGE.parents[1]
