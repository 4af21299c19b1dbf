"""report.html: one page that needs no network and no other file."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from steadybench.files.terminal import visible
from steadybench.plugin.kinds import Suite
from steadybench.report.page import caveats
from steadybench.report.page.answers import answers
from steadybench.report.page.grids import grid


def _image(name: str, path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    width = int.from_bytes(data[16:20], "big")  # where a PNG's header keeps it
    return {"name": name, "width": width, "data": base64.b64encode(data).decode()}


def render(
    tables: Mapping[str, pd.DataFrame],
    plots: Mapping[str, Path],
    environments: Sequence[Mapping[str, Any]],
    suites: Sequence[Suite],
) -> str:
    """Shows all in the order given. `plots` are PNG files. Values are escaped, so a user's names stay text."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    points = caveats.all_points(tables, suites)
    return templates.get_template("report.html").render(
        overview=caveats.overview(points),
        answers=answers(tables, suites),
        plots=[_image(name, path) for name, path in plots.items()],
        tables={name: grid(table) for name, table in tables.items()},
        untimed={suite.name for suite in suites if not suite.timed},  # no plot of times shows these
        failures=grid(caveats.causes(points, failed=True)),
        skips=grid(caveats.causes(points, failed=False)),
        warnings=caveats.warnings(points),
        flagged=grid(caveats.flagged(points)),
        machines=caveats.machines(environments),
    )
