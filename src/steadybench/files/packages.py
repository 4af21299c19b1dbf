"""Which modules an installed package provides. The standard library's answer takes a third of a second."""

from importlib.metadata import Distribution


def listed_files(package: Distribution) -> list[str]:
    """The lines of its RECORD, without its commands, whose content depends on where it is installed."""
    return [line for line in (package.read_text("RECORD") or "").splitlines() if not line.startswith("..")]


def top_modules(package: Distribution) -> set[str]:
    entries = {line.partition("/")[0] for line in listed_files(package)}
    found = {entry.partition(".")[0] for entry in entries} | set(
        (package.read_text("top_level.txt") or "").split()
    )
    return set(filter(str.isidentifier, found)) - {"__pycache__"}
