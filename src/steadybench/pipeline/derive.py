"""Makes the derived tables, the plots and the report from the tables on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from steadybench.files.atomic import write_atomically
from steadybench.measure.suite import Json, resolve
from steadybench.pipeline.merge import fixed_columns
from steadybench.pipeline.registry import PLOTS, TABLES
from steadybench.pipeline.selection import read_merged
from steadybench.plugin.kinds import Derived
from steadybench.report.tables import read_table, write_table


def apply(product: Derived, results: Path, tables: Sequence[str], settings: Json) -> Any:
    """A source that is not among `tables` counts as empty, even if an earlier config left its file behind."""
    sources = [
        read_table(results / f"{name}.csv") if name in tables else pd.DataFrame(columns=fixed_columns(name))
        for name in product.tables
    ]
    return resolve(product.function)(*sources, **settings)


def derive(output: Path, recipe: Json) -> None:
    """`recipe` names the `tables` and `plots` to use, and holds the product's `settings`."""
    results = output.parent
    if output.suffix == ".csv":
        write_table(output, apply(TABLES[output.stem], results, recipe["tables"], recipe["settings"]))
    elif output.suffix == ".html":
        from steadybench.report.page import render

        tables = {name: read_table(results / f"{name}.csv") for name in recipe["tables"]}
        plots = {name: results / f"{name}.png" for name in recipe["plots"]}
        found = [one for name in tables for one in read_merged(results, name).get("environments", [])]
        write_atomically(output, render(tables, plots, found))
    else:
        from steadybench.report.style import save

        save(apply(PLOTS[output.stem], results, recipe["tables"], recipe["settings"]), output)
