"""Makes the derived tables, the plots and the report from the tables on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from steadybench.errors import warn
from steadybench.files.atomic import write_atomically
from steadybench.measure.suite import Json, resolve
from steadybench.pipeline.registry import PLOTS, SUITES, TABLES, sources
from steadybench.plugin.kinds import EVERY_SUITE, Derived
from steadybench.plugin.registry import blame, is_own
from steadybench.report import lineup
from steadybench.report.rows import column_names
from steadybench.report.tables import read_table, write_table


def apply(product: Derived, folder: Path, tables: Sequence[str], settings: Json) -> Any:
    """A source that is not among `tables` counts as empty, even if an earlier config left its file behind."""
    found = {name: read_table(folder / f"{name}.csv") for name in sources(product, tables)}
    with lineup.beside(folder / f"{name}.csv" for name in tables if name not in TABLES):
        if product.tables == EVERY_SUITE:
            return resolve(product.function)(found, **settings)
        for name in set(product.tables) - set(found):
            found[name] = pd.DataFrame(columns=column_names(SUITES[name].columns if name in SUITES else ()))
        return resolve(product.function)(*(found[name] for name in product.tables), **settings)


def derive(output: Path, tables: Sequence[str], settings: Json) -> None:
    """A table or a plot. If a plug-in's fails, its file says why, and the run goes on."""
    is_table = output.suffix == ".csv"
    product = (TABLES if is_table else PLOTS)[output.stem]
    if not is_table:
        from steadybench.report import style
    try:
        made = apply(product, output.parent, tables, settings)
        write_table(output, made) if is_table else style.save(made, output)
    except (Exception, SystemExit) as error:
        if is_own(product.function):
            raise
        warn(cause := blame(product.function, error))
        if is_table:
            write_table(output, pd.DataFrame([{"status": "error", "note": cause}]))
        else:
            style.save(style.empty(product.name, cause), output)


def write_page(
    output: Path, tables: Sequence[str], plots: Sequence[str], environments: Sequence[Json]
) -> None:
    from steadybench.report.page import render

    in_order = sorted(tables, key=lambda name: name not in TABLES)
    frames = {name: read_table(output.parent / f"{name}.csv") for name in in_order}
    images = {name: output.parent / f"{name}.png" for name in plots}
    write_atomically(output, render(frames, images, environments, list(SUITES.values()), output.parent))
