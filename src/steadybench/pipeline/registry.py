"""The installed suites, and the tables and plots that they bring."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from steadybench.errors import warn
from steadybench.files.settings import Setting
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.kinds import EVERY_SUITE, Derived, Suite
from steadybench.plugin.registry import NAME_PATTERN, blame, installed, is_plugged_in

CALIBRATION = "calibration"  # joins every run, because every table takes its limits from it
LOAD = "load"  # holds the subjects that others need; it has jobs and records, but no table
CONVERT = "convert"  # makes the products that subjects need; it has jobs, but no records
# Rules, files and config keys of the core.
_RESERVED = {
    *(LOAD, CONVERT, "all", "merge", "table", "plot", "page", "report", "compare", "tables_and_plots"),
    *(
        "suites",
        "devices",
        "rounds",
        "remeasure",
        "timeout_s",
        "strict",
        "calibrate",
        "cold_l2",
        "energy",
        "plot_formats",
        "tables",
        "plots",
    ),
}


def failed_subject(suite: str, cause: str, status: str = "error") -> Subject:
    """The one row of a suite that cannot list its own."""
    return Subject(suite, suite, "", (Point(suite, outcome=(status, cause)),))


def _stand_in(name: str, cause: str) -> Suite:
    """A broken suite takes any section, and gets its row once the config mentions it."""
    return Suite(
        name,
        lambda context, device: [failed_subject(name, cause)],
        settings={name: Setting(None, lambda section: section, cause)},
        joins=lambda config: config[name] is not None,
    )


def _suites() -> dict[str, Suite]:
    """Ours are listed first, so they keep their config keys and files against a plug-in's."""
    found = installed(Suite)
    claims: dict[tuple[str, str], object] = {
        (kind, name): None for name in _RESERVED for kind in ("key", "csv")
    }
    suites = []
    for suite in (*found.working.values(), *(_stand_in(*broken) for broken in found.broken.items())):
        own: dict[tuple[str, str], object] = {
            **{("key", name): setting for name, setting in suite.settings.items()},
            **{("csv", table.name): table for table in suite.tables},
            **{("plot", plot.name): plot for plot in suite.plots},
            **{(kind, suite.name): suite for kind in ("key", "csv")},
        }
        refused = [
            name
            for (kind, name), value in own.items()
            if claims.get((kind, name), value) is not value or not re.fullmatch(NAME_PATTERN, name)
        ]
        if refused:
            warn(
                f"the suite {suite.name} is left out: the name `{refused[0]}` is taken or not plain. Rename it."
            )
        else:
            claims |= own
            suites.append(suite)
    return {suite.name: suite for suite in sorted(suites, key=lambda suite: (suite.rank, suite.name))}


def _products(kind: str) -> dict[str, Derived]:
    return {
        product.name: replace(product, tables=product.tables or (suite.name,))
        for suite in SUITES.values()
        for product in getattr(suite, kind)
    }


SUITES = _suites()
DEFAULT_SUITES = [
    name for name, suite in SUITES.items() if not (suite.joins or is_plugged_in(suite) or name == CALIBRATION)
]
TABLES, PLOTS = _products("tables"), _products("plots")


def enabled_suites(config: Json) -> list[str]:
    def enabled(suite: Suite) -> bool:
        if suite.name == CALIBRATION:
            return bool(config["calibrate"])
        try:
            return suite.name in config["suites"] or (suite.joins is not None and suite.joins(config))
        except (Exception, SystemExit) as error:
            warn(blame(f"the suite {suite.name}", error))
            return False

    return [name for name, suite in SUITES.items() if enabled(suite)]


def sources(product: Derived, tables: Collection[str]) -> list[str]:
    """Those of `tables` that the product is made from."""
    if product.tables == EVERY_SUITE:
        return [name for name in tables if name not in TABLES]
    return [name for name in product.tables if name in tables]


def with_derived(
    suites: Iterable[str], has_column: Callable[[str, str], bool] = lambda *_: True
) -> list[str]:
    """The suites' tables, then those derived from any of them. `has_column` gets a table's name and a column's."""
    names = list(suites)
    for table in TABLES.values():
        is_due = any(
            not table.only_with or has_column(name, table.only_with) for name in sources(table, names)
        )
        names += [table.name] * is_due
    return names


def plots_of(tables: Collection[str]) -> list[str]:
    return [name for name, plot in PLOTS.items() if sources(plot, tables)]
