"""Every suite and product. A new suite is a package with a `suite.py`, and one name here."""

from dataclasses import replace
from importlib import import_module

from steadybench.measure.suite import Derived, Json, Suite
from steadybench.pipeline import products

_PACKAGES = ("models", "sparse", "matmul", "hat", "cases", "compare", "calibration")
CALIBRATION = "calibration"  # joins every run, because every table takes its limits from it
LOAD = "load"  # holds the subjects that others need; it has jobs and records, but no table

SUITES: dict[str, Suite] = {
    suite.name: suite
    for package in _PACKAGES
    for suite in import_module(f"steadybench.{package}.suite").SUITES
}
DEFAULT_SUITES = [name for name, suite in SUITES.items() if suite.joins is None and name != CALIBRATION]

TABLES: dict[str, Derived] = {table.name: table for table in products.TABLES}
PLOTS: dict[str, Derived] = {
    plot.name: replace(plot, tables=plot.tables or (suite.name,))
    for suite in SUITES.values()
    for plot in suite.plots
} | {plot.name: plot for plot in products.PLOTS}


def enabled_suites(config: Json) -> list[str]:
    def enabled(suite: Suite) -> bool:
        if suite.name == CALIBRATION:
            return bool(config["calibrate"])
        return suite.name in config["suites"] or (suite.joins is not None and suite.joins(config))

    return [name for name, suite in SUITES.items() if enabled(suite)]


def enabled_tables(config: Json) -> list[str]:
    """The suites' tables, then those derived from any of them."""
    names = enabled_suites(config)
    for table in TABLES.values():
        if set(table.tables) & set(names):
            names.append(table.name)
    return names


def enabled_plots(config: Json) -> list[str]:
    tables = set(enabled_tables(config))
    return [name for name, plot in PLOTS.items() if tables & set(plot.tables)]
