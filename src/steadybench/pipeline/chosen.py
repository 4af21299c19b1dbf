"""Makes a table or plot of the user's choice, for a command or for the config."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from steadybench.errors import BenchmarkError, warn
from steadybench.files.text import read_json
from steadybench.measure.suite import Json
from steadybench.pipeline import custom
from steadybench.pipeline.config import SCHEMA
from steadybench.pipeline.registry import SUITES, TABLES
from steadybench.report.custom.choices import Choices
from steadybench.report.custom.reading import read_any
from steadybench.report.custom.selection import Selection
from steadybench.report.custom.writing import write_excuse, write_plot, write_table


def _known_keys() -> set[str]:
    """What names a row in any suite, and the settings that ask a derived table's questions."""
    keys = {name for suite in SUITES.values() for name in (*suite.naming, *suite.parameters)}
    sections = (SCHEMA[table.section] for table in TABLES.values() if table.section)
    return keys | {name for section in sections if isinstance(section, dict) for name in section}


def selected(source: Path, choices: Choices) -> Selection:
    return Selection(read_any(source), choices, _known_keys())


def write(kind: str, selection: Selection, outputs: Sequence[Path], beside: Iterable[Path]) -> list[str]:
    """Returns the notes. A model gets the colour that it has among those of the tables `beside`."""
    if kind == "tables":
        return write_table(selection, outputs)
    from steadybench.report import lineup

    with lineup.beside(beside):
        return write_plot(selection, outputs)


def make(outputs: Sequence[Path], entry: Json, tables: Sequence[str]) -> str:
    """One entry of the config. If its choices do not fit the table, the files say why, and that is returned."""
    results, kind = outputs[0].parents[1], outputs[0].parent.name
    try:
        selection = selected(custom.source_of(entry, results), custom.choices_of(entry))
        write(kind, selection, outputs, [results / f"{name}.csv" for name in tables if name in SUITES])
    except BenchmarkError as error:
        cause = f"`{kind}.{outputs[0].stem}`: {error}"
        for output in outputs:
            write_excuse(output, cause)
        return cause
    return ""


def make_again(
    folders: Iterable[Path], out: Path, tables: Sequence[str], formats: Sequence[str]
) -> list[str]:
    """Those that the last run in each of `folders` had, from the `tables` in `out`. Returns the plots' names."""
    entries: dict[tuple[str, str], Json] = {}
    for folder in reversed(list(folders)):
        with suppress(BenchmarkError, LookupError, TypeError):  # no run, or one of another release
            last = read_json(folder / custom.LAST_CHOICES)
            for kind, section in custom.SECTIONS.items():
                entries |= {(kind, name): entry for name, entry in section.parse(last[kind]).items()}
    plots = []
    for (kind, name), entry in entries.items():
        if entry["table"] in tables:
            files = custom.files_of(kind, name, entry, list(formats))
            files += [f"{kind}/{name}.png"] * (kind == "plots")
            if cause := make([out / file for file in dict.fromkeys(files)], entry, tables):
                warn(cause)
            plots += [f"{kind}/{name}"] * (kind == "plots")
    return plots
